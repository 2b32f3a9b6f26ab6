"""The two cones that a measure compares."""

from conebench.interfaces import Cone, Dictionary, Mixture


def get_cones(mixture: Mixture, noise: Dictionary, extreme: bool) -> tuple[Cone, Cone]:
    """The mixture's cone A and the noise's cone B. If `extreme`, each has only its extreme rays."""
    if not extreme:
        return mixture.dictionary.cone, noise.cone
    mixture_cone = mixture.shared(_compute_extreme_cone, mixture.dictionary)
    return mixture_cone, mixture.shared(_compute_extreme_cone, noise)


def _compute_extreme_cone(_: Mixture, dictionary: Dictionary) -> Cone:
    return dictionary.cone.extreme()
