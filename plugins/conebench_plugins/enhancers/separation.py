"""Semi-supervised NMF: the speech atoms are known, and the noise atoms are learned on the mixture."""

from dataclasses import dataclass

import numpy as np

from conebench.audio.stft import stack_context, unstack_context
from conebench.dictionary import Analysis, Dictionary
from conebench.numerics.arrays import Array, normalize_columns, select_quietest_frames
from conebench.numerics.nmf import Nmf, compute_quotient
from conebench_plugins.enhancers.frames import BAND_CENTRES_HZ, build_pooling_matrix, create_stft

CONTEXT = 5
CONTEXT_STEP = 1
"""An atom spans CONTEXT frames, which are CONTEXT_STEP frames apart."""
FLOOR = np.float32(1e-9)
"""The minimum of each factor. A multiplicative update cannot leave zero, and denormals are slow."""
NOISE_FRAME_FRACTION = 0.3
"""The noise model is initialised from this fraction of the frames, the quietest."""
WHITENING_OFFSET = 0.05
"""Added to each band's mean, relative to the overall mean, so that an empty band has a bounded gain."""


def create_analysis(rate: int) -> Analysis:
    nmf = Nmf(
        rank=100, iterations=40, divergence="kl", sparsity=0.5, context=CONTEXT, context_step=CONTEXT_STEP
    )
    return Analysis(create_stft(rate, hop_ms=16.0), nmf)


def pool_atoms(dictionary: Dictionary, speed: float = 1.0) -> Array:
    """The atoms as context x bands x atoms, with frequencies scaled by `speed`.

    Bands above the Nyquist frequency are 0.
    """
    stft = dictionary.analysis.stft
    pooling = build_pooling_matrix(stft.rate * speed, stft.bins)
    atoms = pooling @ dictionary.atoms.reshape(CONTEXT, stft.bins, -1)
    return np.pad(atoms, ((0, 0), (0, len(BAND_CENTRES_HZ) - atoms.shape[1]), (0, 0)))


@dataclass(frozen=True)
class SemiSupervisedNmf:
    """Fits V ~ W_speech H_speech + W_noise H_noise under the KL divergence, with W_speech fixed.

    The shipped gain network was trained on the output of these defaults.
    """

    update_count: int = 20
    noise_atom_count: int = 2
    sparsity: float = 1.3
    """The L1 penalty on H_speech."""
    noise_smoothing: float = 0.3
    """The fraction by which each update moves H_noise toward its moving average."""
    smoothing_frame_count: int = 13
    """The length of that moving average, in frames: 0.2 s."""
    whitening: float = 0.75
    """Each band is divided by its mean to this power, so that low-frequency noise does not dominate."""

    def __call__(self, bands: Array, speech: Array, noise: Array | None = None) -> tuple[Array, Array]:
        """Split the magnitudes `bands` into speech and noise, all bands x frames.

        `speech` and `noise` are fixed atoms from `pool_atoms`.
        """
        scale = (bands.mean(axis=1, keepdims=True) + WHITENING_OFFSET * bands.mean()) ** self.whitening
        scale *= (bands / scale).mean()
        v = stack_context(bands / scale, CONTEXT, CONTEXT_STEP)
        fixed_atoms = [atoms[:, : len(bands)] / scale for atoms in (speech, noise) if atoms is not None]
        columns = [*(atoms.reshape(len(v), -1) for atoms in fixed_atoms), self._initialize_noise_atoms(v)]
        w = normalize_columns(np.maximum(np.hstack(columns), FLOOR))
        # The atoms are ordered: speech, fixed noise if any, learned noise.
        speech_slice, noise_slice = slice(speech.shape[2]), slice(speech.shape[2], None)
        learned = slice(-self.noise_atom_count, None)

        h = np.empty((w.shape[1], v.shape[1]), np.float32)
        h[speech_slice] = v.sum(axis=0) / w[:, speech_slice].sum()
        noise_level = select_quietest_frames(v, NOISE_FRAME_FRACTION).sum(axis=0).mean()
        h[noise_slice] = noise_level / w[:, noise_slice].sum()
        penalty = np.zeros(len(h), np.float32)
        penalty[speech_slice] = self.sparsity

        for _ in range(self.update_count):
            ratio = compute_quotient(v, w @ h)
            # Both updates use the same ratio, which saves a product with the whole dictionary.
            atoms = w[:, learned] * (ratio @ h[learned].T) / h[learned].sum(axis=1)
            h *= (w / (w.sum(axis=0) + penalty)).T @ ratio
            smoothed = compute_moving_average(h[noise_slice], self.smoothing_frame_count)
            h[noise_slice] += self.noise_smoothing * (smoothed - h[noise_slice])
            np.maximum(h, FLOOR, out=h)
            w[:, learned] = np.maximum(atoms * (w[:, learned].sum(axis=0) / atoms.sum(axis=0)), FLOOR)

        def reconstruct_bands(component: slice) -> Array:
            return unstack_context(w[:, component] @ h[component], CONTEXT, CONTEXT_STEP) * scale

        return reconstruct_bands(speech_slice), reconstruct_bands(noise_slice)

    def _initialize_noise_atoms(self, v: Array) -> Array:
        """Each atom is the mean of a different fraction of the quietest frames of `v`."""
        fractions = NOISE_FRAME_FRACTION * np.arange(1, self.noise_atom_count + 1) / self.noise_atom_count
        return np.stack([select_quietest_frames(v, fraction).mean(axis=1) for fraction in fractions], axis=1)


def compute_moving_average(rows: Array, window_length: int) -> Array:
    """The centred moving average of each row. The window is truncated at the ends."""
    frames = np.arange(rows.shape[1])
    starts = np.maximum(frames - window_length // 2, 0)
    stops = np.minimum(frames + window_length // 2 + 1, len(frames))
    sums = np.zeros((len(rows), len(frames) + 1))
    np.cumsum(rows, axis=1, dtype=np.float64, out=sums[:, 1:])
    return ((sums[:, stops] - sums[:, starts]) / (stops - starts)).astype(np.float32)
