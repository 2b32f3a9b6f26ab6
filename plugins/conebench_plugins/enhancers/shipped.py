"""The data that ships with the package: a speaker-independent dictionary, and the gain rule's weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from conebench.dictionary import Dictionary
from conebench.numerics.arrays import normalize_columns
from conebench_plugins.enhancers.gain_network import Layer, build_network, iter_parameters
from conebench_plugins.enhancers.separation import create_analysis

PATH = Path(__file__).with_name("adaptive_nmf.npz")
RATE = 16000
_SPEAKER_IDS = """
19 118 163 226 332 669 1088 1737 1867 1898 1970 2136
2416 3242 3664 3947 4640 4680 5789 6272 6848 7367 7859 8629
"""
SPEAKERS = tuple(_SPEAKER_IDS.split())
"""The speakers of LibriSpeech that the shipped file was learned from."""


@dataclass(frozen=True, eq=False)
class ShippedModel:
    generic: Dictionary
    layers: Sequence[Layer]

    def save(self, path: Path) -> None:
        weights = np.concatenate([value.ravel() for value in iter_parameters(self.layers)])
        with open(path, "wb") as file:
            np.savez_compressed(file, atoms=self.generic.atoms.astype("f2"), weights=weights.astype("f2"))


@cache
def load_model(path: Path = PATH) -> ShippedModel:
    layers = build_network()
    with np.load(path) as stored:
        atoms, weights = normalize_columns(stored["atoms"].astype(np.float32)), stored["weights"]
    parameter_arrays = list(iter_parameters(layers))
    ends = np.cumsum([value.size for value in parameter_arrays])
    for value, flat in zip(parameter_arrays, np.split(weights, ends[:-1]), strict=True):
        value[:] = flat.reshape(value.shape)
    return ShippedModel(Dictionary(atoms, create_analysis(RATE)), layers)
