"""The simplest mapping of the ESM paper's equation 6."""

from dataclasses import dataclass

from conebench.interfaces import Adaptation, Array
from conebench_plugins.mappings.observation import Observation


@dataclass(frozen=True)
class BestFirst:
    """The one cluster that explains the frames best.

    argmin_i KL(V | W_i H + N), where V is the frames, W_i is cluster i and N is the noise model.
    """

    def __call__(self, adaptation: Adaptation) -> Array:
        from scipy.special import kl_div

        observation = Observation.from_adaptation(adaptation)

        def compute_divergence(atoms: Array) -> float:
            activations, noise = observation.fit_activations(atoms)
            return float(kl_div(observation.frames, atoms @ activations + noise).sum())

        return min(adaptation.clusters, key=compute_divergence)
