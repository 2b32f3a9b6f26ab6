"""Turning the arrays or paths that `score` is given into a test set, and naming its systems."""

import contextlib
import itertools
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from conebench.api import PathLike
from conebench.audio.files import open_recording, read_valid_header
from conebench.config.schema import is_reserved_name
from conebench.data.channels import ChannelSetting
from conebench.data.clips import ArrayClip
from conebench.data.outputs import SystemOutputs
from conebench.data.paired import load_paired_set
from conebench.data.pairing import index_audio_files, strip_audio_extensions
from conebench.data.testset import TestSet
from conebench.data.transcripts import TranscriptSource
from conebench.data.trial import Trial
from conebench.engine.scheduler import Scheduler
from conebench.errors import ConebenchError
from conebench.provenance import DataSourceMetadata

MIXED_INPUT_MESSAGE = "clean and estimate must be two files, two directories or two arrays."


def load_inputs(
    scheduler: Scheduler,
    clean: Any,
    estimate: Any,
    rate: int | None,
    resample: int | None,
    channel: ChannelSetting,
) -> tuple[TestSet, Path | SystemOutputs]:
    """The test set, and the outputs of its one system. The arguments are those of `score`."""
    if clean is not None and is_path(clean) != is_path(estimate):
        raise ConebenchError(MIXED_INPUT_MESSAGE)
    if not is_path(estimate):
        return _load_arrays(clean, estimate, rate, resample, channel)
    estimate_path = Path(estimate).expanduser()
    clean_path = None if clean is None else Path(clean).expanduser()
    if len({path.is_dir() for path in (clean_path, estimate_path) if path and path.exists()}) > 1:
        raise ConebenchError(MIXED_INPUT_MESSAGE)
    if rate is not None:
        raise ConebenchError(f"rate={rate} is valid only for array input. For files, use resample={rate}.")
    test_set = load_paired_set(
        scheduler, clean_path, None, rate=resample, outputs=[estimate_path], channel=channel
    )
    if estimate_path.is_file():
        test_set = _rename_trials(test_set, strip_audio_extensions(estimate_path.name))
    return test_set, estimate_path


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def add_transcript(test_set: TestSet, transcript: str) -> TestSet:
    if len({trial.file for trial in test_set.trials}) != 1:
        raise ConebenchError(
            "transcript is valid only for one estimate. For a directory, put NAME.txt beside each file."
        )
    sources = {trial.name: TranscriptSource(transcript) for trial in test_set.trials}
    return replace(test_set, transcript_sources=sources)


def assign_system_names(estimates: Sequence[PathLike], *, has_noisy: bool) -> dict[str, Path]:
    """Name each path by its shortest suffix that is neither another path's suffix nor a reserved name."""
    paths = [Path(os.path.abspath(os.path.expanduser(estimate))) for estimate in estimates]
    if duplicates := [path for path in paths if paths.count(path) > 1]:
        raise ConebenchError(f"{duplicates[0]} is given twice.")
    systems = {}
    for path in paths:
        other_parts = [other.parts for other in paths if other != path]
        min_length = 2 if is_reserved_name(path.name, has_noisy=has_noisy) else 1
        for length in itertools.count(min_length):
            if all(parts[-length:] != path.parts[-length:] for parts in other_parts):
                systems["/".join(path.parts[-length:])] = path
                break
    return systems


def read_lowest_rate(root: PathLike) -> int:
    """The lowest sample rate of the audio files at `root`, or 0 if none can be read."""
    rates = []
    for path in index_audio_files(Path(root).expanduser()).values():
        with contextlib.suppress(ConebenchError):  # Loading the test set reports all invalid files together.
            rates.append(read_valid_header(open_recording(path)).rate)
    return min(rates, default=0)


def _load_arrays(
    clean: Any, estimate: Any, rate: int | None, resample: int | None, channel: ChannelSetting
) -> tuple[TestSet, SystemOutputs]:
    if rate is None:
        raise ConebenchError("Array input requires rate, the sample rate in Hz.")
    if channel not in (None, 1, "mean", "all"):
        raise ConebenchError(f"channel={channel} is valid only for files. An array holds one channel.")
    rates = int(rate), int(resample or rate)
    output = ArrayClip.from_samples(_validate_samples("estimate", estimate), *rates)
    reference = None if clean is None else ArrayClip.from_samples(_validate_samples("clean", clean), *rates)
    trial = Trial(
        name="estimate",
        labels={"utterance": "estimate"},
        clean=reference,
        noisy=None,
        rate=output.rate,
        speech=reference,
    )
    data_source = DataSourceMetadata(root=None, fingerprint="", strays=())
    return TestSet("paired", [trial]), SystemOutputs({trial.name: output}, data_source)


def _validate_samples(parameter_name: str, samples: object) -> Any:
    array = np.asarray(samples)
    if array.ndim != 1 or array.dtype.kind != "f":
        raise ConebenchError(
            f"{parameter_name} must be one channel of floats, with full scale at 1, "
            f"not {array.dtype} values of shape {array.shape}."
        )
    return np.ascontiguousarray(array, np.float64)


def _rename_trials(test_set: TestSet, utterance: str) -> TestSet:
    """Name the trials of one pair after the estimate instead of the reference. Channel suffixes are kept."""
    trials, transcript_sources = [], {}
    for trial in test_set.trials:
        name = utterance + trial.name.removeprefix(trial.file)
        trials.append(replace(trial, name=name, labels=trial.labels | {"utterance": utterance}))
        transcript_sources[name] = test_set.transcript_sources[trial.name]
    return replace(test_set, trials=trials, transcript_sources=transcript_sources)
