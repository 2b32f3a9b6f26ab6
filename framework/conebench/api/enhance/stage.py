"""The stage that enhances one block, on a worker. The engine adds the timeout, the seeding and the errors."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conebench import contract
from conebench.api.enhance.upper_band import enhance_at_full_rate
from conebench.audio.alignment import UnrelatedOutputError, estimate_alignment
from conebench.audio.correction import MAX_CUT_MS, Correction, apply_correction, check_audible
from conebench.engine.steps import map_over_batch
from conebench.errors import ConebenchError
from conebench.interfaces import Array, Dictionary, Enhancer, Scene
from conebench.plugin import Plugin

MAX_AMPLIFICATION = 200
"""The output's level is not corrected, so a larger gain would be clipped when the file is written."""
MIN_EXCESSIVE_AMPLITUDE = 8
"""A peak-to-peak amplitude below this is near full scale, however quiet the input is."""


@dataclass(frozen=True)
class BlockSettings:
    rate: int
    working_rate: int
    """The sample rate of the enhancer's scenes."""
    seed: int
    speech: Dictionary | None
    noise: Dictionary | None = None
    delay: int = 0
    """The enhancer's delay in samples at `working_rate`, if an earlier block has measured one."""


class BlockOutput(NamedTuple):
    frames: Array
    delay: int
    follows_input: bool
    """Whether the output of any channel was related to its input."""
    unrelated_reason: str | None
    """Why the output of some channel was not."""


@map_over_batch
def enhance_block(enhancer: Plugin, frames: Array, settings: BlockSettings) -> BlockOutput:
    """`frames` is frames x channels. A clip is one of its channels, or all for a multichannel enhancer."""
    instance = enhancer.get_instance()
    runner = _ClipRunner(instance, settings)
    channels = np.ascontiguousarray(frames.T)
    outputs = [
        enhance_at_full_rate(clip, settings.rate, settings.working_rate, runner.enhance_clip)
        if clip.any()
        else clip
        for clip in ([channels] if contract.is_multichannel(instance) else channels)
    ]
    output = np.ascontiguousarray(np.vstack(outputs).T)
    return BlockOutput(output, runner.delay, runner.follows_input, runner.unrelated_reason)


class _ClipRunner:
    """Calls the enhancer on the clips of one block. The first delay that it measures applies to the rest."""

    def __init__(self, enhancer: Enhancer, settings: BlockSettings) -> None:
        self._enhancer, self._settings = enhancer, settings
        self.delay = settings.delay
        self.follows_input = False
        self.unrelated_reason: str | None = None

    def enhance_clip(self, samples: Array) -> Array:
        """The output at the working rate, without delay, and with the length of `samples`."""
        length = samples.shape[-1]
        output, measured_delay = self._call_enhancer(samples)
        if measured_delay and not self.delay:
            self.delay = measured_delay
            if measured_delay > 0 and output.shape[-1] < length + measured_delay:
                output, _ = self._call_enhancer(samples)
        output = np.apply_along_axis(apply_correction, -1, output, Correction(self.delay))
        missing_count = max(length - output.shape[-1], 0)
        if missing_count > MAX_CUT_MS * self._settings.working_rate / 1000:
            raise ConebenchError(
                f"the output is {missing_count} samples short, which is over {MAX_CUT_MS} ms"
            )
        return _append_zeros(output[..., :length], missing_count)

    def _call_enhancer(self, samples: Array) -> tuple[Array, int]:
        """The output and its measured delay. The input is padded so that a delayed output is complete."""
        settings, noisy = self._settings, _append_zeros(samples, max(self.delay, 0))
        scene = Scene(
            noisy=noisy,
            rate=settings.working_rate,
            speech=settings.speech,
            noise=settings.noise,
            seed=settings.seed,
        )
        output = contract.call_enhancer(self._enhancer, scene)
        channels = np.atleast_2d(samples)
        index = channels.any(axis=1).argmax()  # The first channel that is not silent.
        return output, self._measure_delay(channels[index], output[index] if output.ndim == 2 else output)

    def _measure_delay(self, noisy: Array, output: Array) -> int:
        if len(output) and np.ptp(output) > max(MIN_EXCESSIVE_AMPLITUDE, MAX_AMPLIFICATION * np.ptp(noisy)):
            raise ConebenchError("the output is far larger than its input, as on an integer scale")
        try:
            alignment = estimate_alignment(reference=noisy, output=output, rate=self._settings.working_rate)
            check_audible(alignment, Correction())
        except UnrelatedOutputError as error:
            self.unrelated_reason = str(error)
            return 0
        self.follows_input = True
        return alignment.delay


def _append_zeros(samples: Array, count: int) -> Array:
    """Pad the end of the last axis."""
    return np.pad(samples, (0, count) if samples.ndim == 1 else [(0, 0), (0, count)])
