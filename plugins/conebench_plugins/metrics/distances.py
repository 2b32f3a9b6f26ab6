"""Two distances between log spectra, on librosa's STFT: Hann windows of 32 ms, 16 ms apart.

In both, each spectrogram is floored 80 dB below its own peak, so that digital silence stays finite.
"""

import math
from dataclasses import dataclass

import numpy as np

from conebench.interfaces import Array, Pair
from conebench_plugins.metrics.validation import require_min_duration, require_nonsilent_estimate

WINDOW_SECONDS = 0.032
RANGE_DB = 80
MEL_BAND_COUNT = 40
CEPSTRAL_COEFFICIENT_COUNT = 13


@dataclass(frozen=True)
class Lsd:
    """Log-spectral distance (Gray and Markel, 1976). A wrong level counts: a gain of g dB scores |g|.

    The mean over frames of sqrt(mean over bins of (10 log10 P_clean - 10 log10 P_estimate)^2).
    """

    unit = "dB"
    bounds = (0.0, math.inf)
    higher_is_better = False
    failure_score = 60.0  # Speech at an SNR of -20 dB scores up to about 50.
    on_request = True

    def __call__(self, pair: Pair) -> float:
        clean, estimate = map(_to_decibels, pair.shared(_compute_power_spectrograms))
        return float(np.sqrt(np.mean((clean - estimate) ** 2, axis=0)).mean())


@dataclass(frozen=True)
class Mcd:
    """Mel-cepstral distortion (Kubichek, 1993), frame by frame, with no time warping. The level is left out.

    The mean over frames of (10 / ln 10) sqrt(2 sum_k (c_k - c'_k)^2), for k from 1 to 13, where the natural
    log of the amplitude in 40 mel bands is the sum over k of c_k cos(k w).
    """

    unit = "dB"
    bounds = (0.0, math.inf)
    higher_is_better = False
    failure_score = 25.0  # Speech through a telephone filter scores up to about 19.
    level_sensitive = False
    on_request = True

    def __call__(self, pair: Pair) -> float:
        import librosa

        clean, estimate = (
            _to_decibels(librosa.feature.melspectrogram(S=power, sr=pair.rate, n_mels=MEL_BAND_COUNT))
            for power in pair.shared(_compute_power_spectrograms)
        )
        # librosa's transform is orthonormal and works in decibels, which leaves only this factor.
        cepstra = librosa.feature.mfcc(S=clean - estimate, n_mfcc=CEPSTRAL_COEFFICIENT_COUNT + 1)[1:]
        return float(np.sqrt(np.sum(cepstra**2, axis=0) / MEL_BAND_COUNT).mean())


def _compute_power_spectrograms(pair: Pair) -> list[Array]:
    """bins x frames, of the clean signal and of the estimate."""
    import librosa

    require_min_duration(pair, WINDOW_SECONDS + 0.001)
    require_nonsilent_estimate(pair)
    hop = round(WINDOW_SECONDS * pair.rate / 2)
    signals = pair.clean, pair.estimate
    return [
        np.abs(librosa.stft(signal, n_fft=2 * hop, hop_length=hop, center=False)) ** 2 for signal in signals
    ]


def _to_decibels(power: Array) -> Array:
    import librosa

    return np.asarray(librosa.power_to_db(power, amin=1e-30, top_db=RANGE_DB))
