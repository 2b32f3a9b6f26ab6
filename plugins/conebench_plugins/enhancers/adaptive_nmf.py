"""Enhancers that learn the noise from the mixture itself. `docs/enhance.md` gives the equations."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from conebench.interfaces import Analysis, Array, Dictionary, Scene
from conebench.numerics.nmf import normalize_level
from conebench_plugins.enhancers import gain_network, shipped
from conebench_plugins.enhancers.frames import (
    apply_spectral_gain,
    build_interpolation_matrix,
    build_pooling_matrix,
)
from conebench_plugins.enhancers.log_mmse import MIN_POWER, compute_lsa_gain
from conebench_plugins.enhancers.separation import SemiSupervisedNmf, create_analysis, pool_atoms

CLASSICAL_SMOOTHING = 0.95
CLASSICAL_MIN_PRIOR_SNR_DB = -25
"""With `gain=classical`, these replace the options `smoothing` and `floor_db` of `log_mmse`."""


@dataclass(frozen=True)
class AdaptiveNmfGeneric:
    """NMF with the shipped speech dictionary, noise learned on the mixture, and a small learned gain rule."""

    gain: Literal["learned", "classical"] = "learned"
    """`classical` uses no network: the log-spectral amplitude gain, with the NMF's noise and SNR."""
    floor_db: float = -40.0
    """The minimum gain."""
    files = (shipped.PATH,)
    needs: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        if not self.floor_db <= 0:
            raise ValueError(f"floor_db must be at most 0, not {self.floor_db}")

    @property
    def trained_on(self) -> dict[str, tuple[str, ...]]:
        return {"librispeech": shipped.SPEAKERS}

    def analysis(self, rate: int) -> Analysis:
        return create_analysis(rate)

    def __call__(self, scene: Scene) -> Array:
        floor = 10 ** (self.floor_db / 20)
        return apply_spectral_gain(
            scene.noisy,
            scene.rate,
            lambda magnitudes: np.maximum(self._compute_gains(magnitudes, scene), floor),
        )

    def _get_speech_dictionary(self, scene: Scene) -> Dictionary:
        return shipped.load_model().generic

    def _compute_gains(self, magnitudes: Array, scene: Scene) -> Array:
        """Map `magnitudes` to gains, both bins x frames.

        The model uses bands and every second frame. Its result is interpolated to all bins and frames.
        """
        bin_count, frame_count = magnitudes.shape
        bands, level = normalize_level(build_pooling_matrix(scene.rate, bin_count) @ magnitudes[:, ::2])
        dictionaries = [self._get_speech_dictionary(scene), scene.noise]
        fixed_atoms = [pool_atoms(dictionary) for dictionary in dictionaries if dictionary is not None]
        speech, noise = SemiSupervisedNmf()(bands, *fixed_atoms)

        def interpolate_to_stft(values: Array) -> Array:
            before = np.arange(frame_count) // 2
            after = np.minimum(np.arange(1, frame_count + 1) // 2, values.shape[1] - 1)
            all_frames = (values[:, before] + values[:, after]) / 2
            return build_interpolation_matrix(scene.rate, bin_count) @ all_frames

        if self.gain == "learned":
            features = gain_network.compute_features(bands, speech, noise, own_speaker=bool(self.needs))
            logits = gain_network.compute_logits(shipped.load_model().layers, features[None])[0].T
            compressed_gains = interpolate_to_stft(gain_network.apply_sigmoid(logits[: len(bands)]))
            return compressed_gains ** (1 / gain_network.COMPRESSION_EXPONENT)
        # The mean power of Gaussian noise is 4 / pi times its mean magnitude squared.
        noise_power = interpolate_to_stft(noise) ** 2 * (4 / np.pi) + MIN_POWER
        return compute_lsa_gain(
            (magnitudes / level) ** 2,
            noise_power,
            smoothing=CLASSICAL_SMOOTHING,
            floor_db=CLASSICAL_MIN_PRIOR_SNR_DB,
            modelled_snr=interpolate_to_stft(speech) ** 2 / noise_power,
        )


@dataclass(frozen=True)
class AdaptiveNmf(AdaptiveNmfGeneric):
    """NMF with the speaker's dictionary, noise learned on the mixture, and a small learned gain rule."""

    needs = ("speech",)

    @property
    def trained_on(self) -> dict[str, tuple[str, ...]]:
        return super().trained_on if self.gain == "learned" else {}

    def _get_speech_dictionary(self, scene: Scene) -> Dictionary:
        assert scene.speech is not None
        return scene.speech
