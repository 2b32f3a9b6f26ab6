"""The stages of a trial, which run on workers: enhance, align, pair and score.

A plugin receives only the data that its system's config lists.
"""

import copy
import functools
import itertools
from collections.abc import Sequence
from dataclasses import astuple, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from conebench import contract
from conebench.audio.alignment import Alignment, estimate_alignment
from conebench.audio.correction import (
    Correction,
    SystemAlignment,
    apply_correction,
    match_lengths,
    needs_system_alignment,
    resolve_correction,
)
from conebench.audio.files import resample_audio
from conebench.data.channels import CHANNEL_HINT
from conebench.engine.blobs import Blob
from conebench.engine.steps import map_over_batch
from conebench.errors import FatalError
from conebench.experiment.fitting import enhance_with_fits
from conebench.experiment.output_notes import check_unreferenced_output
from conebench.fingerprint import compute_digest, hash_array
from conebench.interfaces import Array, Pair, Scene, Score
from conebench.plugin import Plugin
from conebench.repeatability import RepeatabilityCheck

DETERMINISM_HINT = (
    "Reset any state at the start of each call, and draw random numbers from scene.seed or the global "
    "generators. If the output is meant to vary, declare deterministic = False on the enhancer, or set "
    "deterministic=false on the system."
)
PERTURBATION_DIVISOR = 100
"""Puts the distortion of `perturb_reference` 40 dB below the signal. An exact copy has an infinite SNR."""


@map_over_batch
def hash_trial_audio(clean: Array | str, noisy: Array, rate: int) -> str:
    """The record's `digest` of a mixed trial. It equals `Trial.digest` of a paired trial with that audio.

    `clean` is the reference's samples, or their digest if that is already known.
    """
    return compute_digest(clean if isinstance(clean, str) else hash_array(clean), hash_array(noisy), rate)


@map_over_batch
def build_scene(noisy: Array, clean: Array | None, rate: int, seed: int) -> Scene:
    return Scene(noisy=noisy, rate=rate, clean=clean, seed=seed)


def enhance_scenes(
    enhancer: Plugin, batch: Sequence[tuple[Scene, int | None, tuple[Blob, ...]]]
) -> list[Array]:
    """Each input is a scene, the enhancer's sample rate, and the fits to average if it is trainable."""

    def compute_outputs() -> list[Array]:
        outputs: list[Array] = []
        for (rate, fits), inputs in itertools.groupby(batch, lambda item: item[1:]):
            scenes = [
                _copy_dictionaries(scene) if enhancer.checks_repeatability else scene
                for scene, _, _ in inputs
            ]
            if fits:
                outputs += enhance_with_fits(enhancer, fits, scenes, rate)
            else:
                outputs += contract.call_enhancer_batch(enhancer.get_instance(), scenes, rate)
        return outputs

    if not enhancer.checks_repeatability:
        return compute_outputs()
    create_check = functools.partial(RepeatabilityCheck, enhancer.label, DETERMINISM_HINT)
    return list(enhancer.get_or_create("repeatability", create_check).call(compute_outputs, batch[0][0].seed))


def _copy_dictionaries(scene: Scene) -> Scene:
    """A plugin may modify its dictionaries, and the repeatability check passes the scene again."""
    if scene.speech is None and scene.noise is None:
        return scene
    return replace(scene, speech=copy.deepcopy(scene.speech), noise=copy.deepcopy(scene.noise))


@map_over_batch
def select_output_channel(
    output: Array, channel: int | Literal["mean"], required_count: int, label: str
) -> Array:
    """The scored channel of a multichannel enhancer's output."""
    if output.ndim == 1 and required_count > 1:
        raise FatalError(
            f"The references have {required_count} distinct channels, but the {label} returns one, so it is "
            f"ambiguous what it estimates. {CHANNEL_HINT}"
        )
    if output.ndim == 1:
        return output
    return np.asarray(output.mean(axis=0) if channel == "mean" else output[min(channel, len(output)) - 1])


@map_over_batch
def perturb_reference(clean: Array) -> Array:
    """A nearly perfect output. If a metric fails on it, the failure is attributed to the trial."""
    return clean + clean[::-1] / PERTURBATION_DIVISOR


class AlignmentResult(NamedTuple):
    """The value of an alignment step. The cache stores only plain data, so the step returns it encoded."""

    reference_length: int
    output_length: int
    alignment: Alignment

    def encode(self) -> list[Any]:
        return [self.reference_length, self.output_length, *vars(self.alignment).values()]

    @classmethod
    def decode(cls, value: list[Any]) -> "AlignmentResult":
        reference_length, output_length, *alignment_fields = value
        return cls(reference_length, output_length, Alignment(*alignment_fields))


@map_over_batch
def align_output(clean: Array, output: Array, noisy: Array | None, rate: int) -> list[Any]:
    alignment = estimate_alignment(reference=clean, output=output, rate=rate, noisy=noisy)
    return AlignmentResult(len(clean), len(output), alignment).encode()


@map_over_batch
def align_additive_mixture(noisy: Array) -> list[Any]:
    """Replaces `align_output` for a reference plus noise, whose alignment needs no estimate."""
    alignment = Alignment(measured_delay=0, inverted=False, preserves_waveform=True, level_db=0.0)
    return AlignmentResult(len(noisy), len(noisy), alignment).encode()


@map_over_batch
def check_output(output: Array, noisy: Array | None, rate: int) -> list[str]:
    """Replaces `align_output` in a trial with no reference. Returns the output's notes, encoded."""
    return [note.encode() for note in check_unreferenced_output(output, noisy, rate)]


@map_over_batch
def build_pair(
    clean: Array,
    output: Array,
    alignment_value: list[Any],
    correction: Correction | None,
    rate: int,
    metric_rate: int,
) -> Pair | None:
    """If `correction` is None, derive it from `alignment_value`, the value of `align_output`.

    Return None, which defers the score, if the correction depends on the system's other trials.
    """
    if correction is None:
        if needs_system_alignment(alignment := AlignmentResult.decode(alignment_value).alignment):
            return None
        correction = resolve_correction(alignment, rate, SystemAlignment())
    corrected = apply_correction(output, correction)
    reference, estimate = match_lengths(reference=clean, output=corrected, rate=rate, delay=correction.delay)

    def resample_pair(first: Array, second: Array, original: Pair | None = None) -> Pair:
        first, second = (resample_audio(signal, rate, metric_rate) for signal in (first, second))
        return Pair(clean=first, estimate=second, rate=metric_rate, original=original)

    is_resized = not len(clean) == len(corrected) == len(estimate)
    return resample_pair(reference, estimate, resample_pair(clean, corrected) if is_resized else None)


@map_over_batch
def build_unreferenced_pair(output: Array, check_value: object, rate: int, metric_rate: int) -> Pair:
    """For a non-intrusive metric. `check_value` is an input only so that a failed check fails this step."""
    return Pair(clean=np.empty(0), estimate=resample_audio(output, rate, metric_rate), rate=metric_rate)


@map_over_batch
def transcribe_reference(metric: Plugin, clean: Array, rate: int, metric_rate: int) -> str:
    return str(
        metric.get_instance().transcribe(resample_audio(clean, rate, metric_rate).astype(float), metric_rate)
    )


def score_pairs(metric: Plugin, batch: Sequence[tuple[Pair | None, str]]) -> list[float | list[Any] | None]:
    """For each pair and transcript, a number, the fields of a `Score`, or None if it is deferred."""
    pairs = [
        replace(pair, transcript=transcript) if transcript else pair for pair, transcript in batch if pair
    ]
    scores = iter(contract.call_metric_batch(metric.get_instance(), pairs) if pairs else ())
    results = (next(scores) if pair else None for pair, _ in batch)
    return [list(astuple(result)) if isinstance(result, Score) else result for result in results]
