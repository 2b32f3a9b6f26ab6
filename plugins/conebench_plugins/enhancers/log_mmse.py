"""The log-spectral amplitude estimator (Ephraim and Malah, 1985), with a noise tracker of its own.

Spectrograms are powers, bins x frames, with frames 8 ms apart.
"""

from dataclasses import dataclass

import numpy as np

from conebench.interfaces import Array, Scene
from conebench_plugins.enhancers.frames import apply_spectral_gain

MIN_POWER = np.float32(1e-10)
"""The power floor, for spectrograms whose mean magnitude is 1."""
SPEECH_PRIOR_SNR = 10**1.5
"""The SNR assumed where speech is present: 15 dB, from Gerkmann and Hendriks (2012)."""
MAX_SPEECH_PRESENCE = 0.99
"""Their limit on a persistently high probability of speech, which would freeze the noise estimate."""
TRACKER_SMOOTHING = 0.95
"""The weight of the previous frame in the tracker: a time constant of 0.16 s."""
INITIAL_FRAME_COUNT = 250
INITIAL_QUANTILE = 0.2
"""The initial noise estimate comes from this quantile of the first 2 s."""
MAX_EXPONENT = 50
"""Keeps exp(-exponent) from underflowing in float32."""


@dataclass(frozen=True)
class LogMmse:
    """The classical baseline: a log-spectral amplitude gain, and a speech-presence noise tracker."""

    smoothing: float = 0.97
    """The weight of the previous frame in the decision-directed prior SNR."""
    floor_db: float = -25.0
    """The minimum prior SNR."""

    def __post_init__(self) -> None:
        if not 0 <= self.smoothing < 1:
            raise ValueError(f"smoothing must be at least 0 and below 1, not {self.smoothing}")

    def __call__(self, scene: Scene) -> Array:
        return apply_spectral_gain(scene.noisy, scene.rate, self._compute_gains)

    def _compute_gains(self, magnitudes: Array) -> Array:
        power = magnitudes**2
        # The tracker lags a change in the noise. The mean of a forward and a backward pass lags less.
        noise = np.sqrt(track_noise(power) * track_noise(power[:, ::-1])[:, ::-1])
        return compute_lsa_gain(power, noise, self.smoothing, self.floor_db)


def track_noise(power: Array) -> Array:
    """The noise power, updated by the probability of speech absence (Gerkmann and Hendriks, 2012).

    A recording may start with speech, so the initial estimate is a low quantile of the first frames.
    """
    # The quantile of an exponential distribution, scaled to its mean.
    quantile = np.quantile(power[:, :INITIAL_FRAME_COUNT], INITIAL_QUANTILE, axis=1)
    noise = quantile / np.float32(-np.log1p(-INITIAL_QUANTILE)) + MIN_POWER
    smoothed_presence = np.zeros_like(noise)
    tracked = np.empty(power.shape[::-1], np.float32)
    for t, frame in enumerate(np.ascontiguousarray(power.T)):
        exponent = np.minimum(frame / noise * (SPEECH_PRIOR_SNR / (1 + SPEECH_PRIOR_SNR)), MAX_EXPONENT)
        presence = 1 / (1 + (1 + SPEECH_PRIOR_SNR) * np.exp(-exponent))
        smoothed_presence += (1 - TRACKER_SMOOTHING) * (presence - smoothed_presence)
        # A persistently high probability of speech indicates that the noise has increased.
        np.minimum(presence, MAX_SPEECH_PRESENCE, out=presence, where=smoothed_presence > MAX_SPEECH_PRESENCE)
        update = (1 - TRACKER_SMOOTHING) * (1 - presence) * (frame - noise)
        tracked[t] = noise = np.maximum(noise + update, MIN_POWER)
    return tracked.T


def compute_lsa_gain(
    power: Array, noise: Array, smoothing: float, floor_db: float, modelled_snr: Array | None = None
) -> Array:
    """G = xi / (1 + xi) * exp(E1(v) / 2), at most 1, with v = gamma xi / (1 + xi) and gamma = power / noise.

    The prior SNR xi is decision-directed, or the geometric mean of that and `modelled_snr`.
    """
    from scipy.special import exp1

    # A lookup table of the smooth factor of exp(E1(v) / 2) is several times faster than E1 itself.
    step = 1 / 256
    grid = (np.arange(4096) + 0.5) * step
    table = (np.exp(exp1(grid) / 2) * np.sqrt(grid / (1 + grid))).astype(np.float32)
    posterior = np.ascontiguousarray(((power + MIN_POWER) / (noise + MIN_POWER)).T)
    instantaneous_term = (1 - smoothing) * np.maximum(posterior - 1, 0)
    gains, previous_snr = np.empty_like(posterior), np.ones(len(power), np.float32)
    for t, gamma in enumerate(posterior):
        prior = smoothing * previous_snr + instantaneous_term[t]
        if modelled_snr is not None:
            prior = np.sqrt(prior) * np.sqrt(modelled_snr[:, t])
        prior = np.maximum(prior, 10 ** (floor_db / 10))
        wiener = prior / (1 + prior)
        v = wiener * gamma
        smooth_factor = table[np.minimum(v / step, len(table) - 1).astype(np.intp)]
        gains[t] = np.minimum(wiener * smooth_factor * np.sqrt(1 + 1 / np.minimum(v, grid[-1].item())), 1)
        previous_snr = gains[t] ** 2 * gamma
    return gains.T
