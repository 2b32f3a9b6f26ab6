"""Builds the steps of one trial and their cache keys. This runs on the driver, and reads no audio."""

from typing import NamedTuple

from conebench import contract
from conebench.audio.correction import Correction
from conebench.data.clips import Clip
from conebench.data.mixtures import MixedSignal, ReferenceSignal
from conebench.data.testset import TestSet
from conebench.data.trial import Trial
from conebench.engine.blobs import Blob
from conebench.engine.steps import Failure, Step, Storage, Values
from conebench.experiment import stages
from conebench.fingerprint import compute_digest
from conebench.plugin import Plugin
from conebench.provenance import FailureCode, FailureReason

Signal = Step | Failure
_EMPTY_TRANSCRIPT = Failure(FailureReason(FailureCode.EMPTY_TRANSCRIPT).encode())


class MetricInfo(NamedTuple):
    plugin: Plugin
    needs_clean: bool
    needs_transcript: bool
    rates: dict[int, int]
    """The sample rate of the metric's input, by the trial's sample rate."""


class TrialSteps:
    """The steps that load a trial's signals, and builders of the steps that depend on them."""

    def __init__(self, test_set: TestSet, trial: Trial, transcript: str | None, fit_values: Values) -> None:
        self.trial, self._test_set, self._transcript = trial, test_set, transcript
        self.fit_values = fit_values
        """The value of each of the plan's fits, by group."""
        self.clean: Signal | None = None
        self.noisy: Signal | None = None
        error = trial.error
        if trial.clean:
            self.clean = Failure(error) if error else trial.clean.build_step()
        if trial.noisy:
            self.noisy = Failure(error) if error else trial.noisy.build_step()
        self.key = f"{self.noisy.key if isinstance(self.noisy, Step) else ''} {trial.seed}"
        """Together with the job's group, this identifies all inputs that the trial gives an enhancer."""

    def build_scene(self, enhancer: Plugin, *, with_clean: bool) -> Step:
        trial, noisy, key = self.trial, self.noisy, f"scene {self.key} {with_clean}"
        if (
            isinstance(noisy, Step)
            and isinstance(trial.noisy, Clip)
            and contract.is_multichannel(enhancer.driver_instance)
        ):
            noisy = trial.noisy.build_multichannel_step()
            key += f" {noisy.key}"
        return Step(
            key, stages.build_scene, (noisy, self.clean if with_clean else None, trial.rate, trial.seed)
        )

    def build_enhancement(
        self, enhancer: Plugin, scene: Step, rate: int | None = None, fits: tuple[Blob, ...] = ()
    ) -> Step:
        key = compute_digest(scene.key, enhancer.key, rate, [fit.digest for fit in fits])
        step = Step(key, stages.enhance_scenes, (scene, rate, fits), enhancer, Storage.EVICTABLE)
        if not contract.is_multichannel(enhancer.driver_instance):
            return step
        trial = self.trial
        required_count = trial.channel_count if self._test_set.requires_matching_channels else 1
        inputs = step, trial.channel, required_count, enhancer.label
        return Step(f"{key} {trial.channel}", stages.select_output_channel, inputs)

    def build_alignment(self, output: Signal, key: str, *, uses_noisy: bool = True) -> Step:
        """`key` identifies `output`, which must match the reference or, if `uses_noisy`, the noisy signal."""
        noisy, key = self.noisy if uses_noisy else None, compute_digest(key, self.key, uses_noisy)
        if self.clean is None:
            return Step(key, stages.check_output, (output, noisy, self.trial.rate), None, Storage.PERMANENT)
        return Step(
            key, stages.align_output, (self.clean, output, noisy, self.trial.rate), None, Storage.PERMANENT
        )

    def build_noisy_alignment(self) -> Step:
        """A mixture matches its reference at any SNR, but a noisy file may have been paired wrongly."""
        assert self.noisy is not None
        mixture = self.trial.noisy if isinstance(self.trial.noisy, MixedSignal) else None
        key = repr(self.noisy) if isinstance(self.noisy, Failure) else self.noisy.key
        step = self.build_alignment(self.noisy, key, uses_noisy=mixture is not None)
        if mixture and mixture.is_additive:
            return step._replace(stage=stages.align_additive_mixture, inputs=(self.noisy,))
        return step

    def build_audio_digest(self) -> Step | None:
        """The step that computes a mixed trial's `digest`. None for a paired trial, which knows its own."""
        reference = self.trial.clean
        if not isinstance(reference, ReferenceSignal):
            return None
        clean = self.clean if reference.response else reference.speech.digest
        inputs = clean, self.noisy, self.trial.rate
        return Step(f"digest {self.key}", stages.hash_trial_audio, inputs, None, Storage.PERMANENT)

    def build_score(
        self, metric: MetricInfo, output: Signal, alignment: Step, correction: Correction | None
    ) -> Step:
        """If `correction` is None, the worker derives it from the value of `alignment`."""
        rate, metric_rate = self.trial.rate, metric.rates[self.trial.rate]
        if not metric.needs_clean:
            key = f"{alignment.key} {metric_rate}"
            pair = Step(key, stages.build_unreferenced_pair, (output, alignment, rate, metric_rate))
        else:
            correction_key = (
                "own"
                if correction is None
                else f"{correction.delay} {correction.inverted:d} {correction.gain_db}"
            )
            key = f"{alignment.key} {metric_rate} {correction_key}"
            pair = Step(
                key, stages.build_pair, (self.clean, output, alignment, correction, rate, metric_rate)
            )
        transcript = self.build_transcript(metric)
        key += f" {metric.plugin.key}"
        if transcript != "":
            key = compute_digest(key, transcript.key if isinstance(transcript, Step) else transcript)
        return Step(key, stages.score_pairs, (pair, transcript), metric.plugin, Storage.PERMANENT)

    def build_transcript(self, metric: MetricInfo) -> str | Signal:
        """The trial's transcript, or else the metric's transcription of the reference. Empty if unused."""
        if not metric.needs_transcript:
            return ""
        if self._transcript is not None:
            return self._transcript if any(map(str.isalnum, self._transcript)) else _EMPTY_TRANSCRIPT
        inputs = self.clean, self.trial.rate, metric.rates[self.trial.rate]
        return Step(
            f"transcript {metric.plugin.key}",
            stages.transcribe_reference,
            inputs,
            metric.plugin,
            Storage.PERMANENT,
        )
