"""What a trainable enhancer learns from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from conebench.audio.mixing import mix_at_snr
from conebench.audio.rooms import apply_response, get_early_response
from conebench.errors import ConebenchError
from conebench.numerics.arrays import Array

SNR_RANGE = (-5.0, 20.0)
_MAX_SILENT_DRAW_COUNT = 1000


@dataclass(frozen=True, eq=False, kw_only=True)
class Training:
    speech: list[Array]
    """Clean utterances, as float32 waveforms."""
    noises: list[Array]
    rate: int
    rooms: list[Array] = field(default_factory=list)
    """Impulse responses that start at their onset, if the experiment has rooms."""
    seed: int = 0
    progress: Callable[[float], object] = field(default=lambda share: None, repr=False)
    """Reports progress. Call it with the completed fraction of the fit, from 0 to 1."""

    def mixtures(self, seconds: float) -> Iterator[tuple[Array, Array]]:
        """An infinite, seeded sequence of (noisy, clean), each `seconds` long, at an SNR from -5 to 20 dB.

        Every second of speech, and every noise, is equally likely. A shorter utterance is padded with
        silence, and a shorter noise is repeated. With rooms, each mixture is in one, as in the test set.
        """
        length, rng = round(seconds * self.rate), np.random.default_rng(self.seed)
        ends, silent_count = np.cumsum([len(waveform) for waveform in self.speech]), 0
        while silent_count < _MAX_SILENT_DRAW_COUNT:
            utterance = self.speech[np.searchsorted(ends, rng.integers(ends[-1]), "right")]
            start = rng.integers(max(len(utterance) - length, 0) + 1)
            clean = np.pad(utterance[start : start + length], (0, max(length - len(utterance), 0)))
            source = self.noises[rng.integers(len(self.noises))]
            start = rng.integers(max(len(source) - length, 0) + 1)
            noise = np.resize(source[start : start + length], length)
            speech = clean
            if self.rooms:
                room = self.rooms[rng.integers(len(self.rooms))]
                speech, clean = (
                    apply_response(speech, room),
                    apply_response(speech, get_early_response(room, self.rate)),
                )
            try:
                noisy = mix_at_snr(clean=speech, noise=noise, snr_db=rng.uniform(*SNR_RANGE), rate=self.rate)
            except ConebenchError:
                silent_count += 1
            else:
                silent_count = 0
                yield noisy, clean
        raise ConebenchError(
            f"the training audio is silent in {_MAX_SILENT_DRAW_COUNT} segments of {seconds:g} s in a row"
        )
