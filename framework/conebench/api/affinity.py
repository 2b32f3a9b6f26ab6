"""`affinity`: comparing two cones with a measure plugin."""

from typing import Any

import numpy as np

from conebench import contract
from conebench.errors import ConebenchError
from conebench.interfaces import Analysis, Array, Dictionary, Mixture
from conebench.numerics.arrays import normalize_columns
from conebench.registry import Registry


def affinity(
    *, mixture: Array, noise: Array, measure: str = "distance", seed: int = 0, **options: Any
) -> float:
    """The measure between the cones of two matrices, each bins x atoms. `options` go to the measure.

    A measure that reads the mixture's spectrogram gets the columns of `mixture` as its frames.
    """
    mixture_atoms, noise_atoms = (np.asarray(atoms, np.float64) for atoms in (mixture, noise))
    if mixture_atoms.ndim != 2 or noise_atoms.ndim != 2 or len(mixture_atoms) != len(noise_atoms):
        raise ConebenchError(
            f"mixture and noise must be bins x atoms with the same bins, "
            f"not {mixture_atoms.shape} and {noise_atoms.shape}."
        )
    if not all(np.isfinite(atoms).all() and atoms.any() for atoms in (mixture_atoms, noise_atoms)):
        raise ConebenchError("mixture and noise must each be finite, with at least one non-zero atom.")
    plugin = Registry().find("measure", measure).create(**options)
    mixture_dictionary, noise_dictionary = (
        Dictionary(normalize_columns(atoms), Analysis()) for atoms in (mixture_atoms, noise_atoms)
    )
    return contract.call_measure(
        plugin, Mixture(spectrogram=mixture_atoms, dictionary=mixture_dictionary, seed=seed), noise_dictionary
    )
