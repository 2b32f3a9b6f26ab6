"""`mix`: writing an experiment's test set as files, for models that run in another environment."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

import pandas as pd

from conebench.api.experiment import build_test_set
from conebench.api.runner import Runner
from conebench.api.session import ExecutionOptions
from conebench.audio.files import write_wav
from conebench.data.testset import TestSet
from conebench.data.transcripts import find_transcripts
from conebench.data.trial import Trial
from conebench.data.validation import raise_input_errors
from conebench.engine.blobs import load_value
from conebench.engine.scheduler import Scheduler
from conebench.engine.steps import Failure, Job, Step
from conebench.errors import ConebenchError
from conebench.plugin import PluginSet
from conebench.registry import Registry
from conebench.results.files import UnwritableDirectoryError, create_directories, encode_csv


def mix(*overrides: str, config: str | Path | None = None, config_dirs: Sequence[str | Path] = ()) -> Path:
    """Write `clean/`, `noisy/` and `labels.csv` into `output=DIR` atomically, and return DIR."""
    with Runner(overrides, config, config_dirs) as runner:
        session, mix_config = runner.session, runner.compose_config()
        output_directory = _validate_output_directory(mix_config.output)
        execution = ExecutionOptions.from_config(mix_config)
        plugins, data_scheduler = (
            PluginSet(Registry(mix_config.plugins)),
            session.create_data_scheduler(execution),
        )
        test_set = build_test_set(data_scheduler, mix_config, plugins)
        transcripts, transcript_errors = find_transcripts(test_set.transcript_sources)
        raise_input_errors([*test_set.input_errors, *transcript_errors])
        test_set.check_copies(data_scheduler)
        for note in test_set.notes:
            session.print_message(note)

        assert data_scheduler.cache is not None
        plugins.compute_fingerprints(data_scheduler.cache, output_directory)
        scheduler = session.create_scheduler(execution, test_set.plugins)
        scheduler.validate_cache(map(_build_job, test_set.trials), session.report_warning)
        _write_test_set(scheduler, test_set.trials, _build_labels(test_set, transcripts), output_directory)
    return output_directory


def _validate_output_directory(output: str | None) -> Path:
    if output is None:
        raise ConebenchError("mix needs an output directory: add output=DIR to the command.")
    directory = Path(output)
    if directory.is_file() or any(directory.glob("[!.]*")):
        raise ConebenchError(f"output={directory} is not an empty directory. Set another output.")
    return directory


def _build_labels(test_set: TestSet, transcripts: Mapping[str, str]) -> pd.DataFrame:
    trials = test_set.trials
    labels = pd.DataFrame([{"file": f"{trial.name}.wav"} | trial.labels for trial in trials])
    if all(trial.name in transcripts for trial in trials):
        labels["text"] = [transcripts[trial.name] for trial in trials]
    # With rooms, an utterance has several references, which only the label `utterance` connects.
    return labels if test_set.kind == "mixed" and "room" in labels else labels.drop(columns="utterance")


def _write_test_set(
    scheduler: Scheduler, trials: Sequence[Trial], labels: pd.DataFrame, output_directory: Path
) -> None:
    try:
        with (
            create_directories(output_directory),
            tempfile.TemporaryDirectory(dir=output_directory, prefix=".drafts-") as staging_directory,
        ):
            _write_signals(scheduler, trials, Path(staging_directory))
            Path(staging_directory, "labels.csv").write_bytes(encode_csv(labels))
            for path in Path(staging_directory).iterdir():
                path.rename(output_directory / path.name)
    except OSError as error:
        raise UnwritableDirectoryError(output_directory, error) from error


def _write_signals(scheduler: Scheduler, trials: Sequence[Trial], directory: Path) -> None:
    errors = {}
    with closing(scheduler.run("mixtures", map(_build_job, trials), len(trials))) as finished_jobs:
        for index, values in finished_jobs:
            trial = trials[index]
            for role, step in _build_steps(trial).items():
                if isinstance(value := values[step.key], Failure):
                    errors[index] = f"{trial.speech.source if trial.speech else trial.name}: {value}"
                else:
                    write_wav(directory / role / f"{trial.name}.wav", load_value(value), trial.rate)
    raise_input_errors([errors[index] for index in sorted(errors)])


def _build_steps(trial: Trial) -> dict[str, Step]:
    signals = (("clean", trial.clean), ("noisy", trial.noisy))
    return {role: signal.build_step() for role, signal in signals if signal}


def _build_job(trial: Trial) -> Job:
    return Job(
        trial.key, [lambda _: list(_build_steps(trial).values())], trial.seed, trial.length, loads_blobs=True
    )
