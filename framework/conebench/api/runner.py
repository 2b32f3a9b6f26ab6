"""`run` and `sweep`: composing configs from overrides, and passing each one to the pipeline."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from rich.console import Console

from conebench.api import papers
from conebench.api.experiment import RecordOptions, create_experiment
from conebench.api.pipeline import run_pipeline
from conebench.api.plan import plan_experiment
from conebench.api.run_directory import ID_LENGTH, sanitize_name
from conebench.api.session import Session
from conebench.api.views import log_to_mlflow
from conebench.config.compose import ConfigComposer
from conebench.config.schema import Config
from conebench.config.sweep import SweepPoint
from conebench.errors import ConebenchError
from conebench.experiment.plan import Plan
from conebench.fingerprint import compute_digest
from conebench.plugin import Plugin
from conebench.provenance import SweepMetadata
from conebench.registry import Registry
from conebench.report.run import Run, Sweep


def run(*overrides: str, config: str | Path | None = None, config_dirs: Sequence[str | Path] = ()) -> Run:
    """What `conebench run` does, with the same overrides: `run("experiment=demo", "snr_db=[0,10]")`."""
    with Runner(overrides, config, config_dirs) as runner:
        return runner.run()


def sweep(*overrides: str, config: str | Path | None = None, config_dirs: Sequence[str | Path] = ()) -> Sweep:
    """What `conebench run -m` does: `sweep("nmf.rank=20,64", "seed=0,1")`."""
    with Runner(overrides, config, config_dirs) as runner:
        return runner.sweep()


class Runner:
    """A context manager for one command's runs, which share a `Session`."""

    def __init__(
        self,
        overrides: Sequence[str],
        config: str | Path | None = None,
        config_dirs: Sequence[str | Path] = (),
        *,
        settings: Mapping[str, Any] | None = None,
        enhancer_objects: Mapping[str, Plugin] | None = None,
        command: Sequence[str] = (),
    ) -> None:
        """`settings` are config values that `overrides` can replace. `command` is stored in the record."""
        directories = [Path(directory).expanduser() for directory in config_dirs]
        self._config_file = Path(config).expanduser() if config else None
        self.composer = ConfigComposer(
            config_directories=[*directories, *Registry().config_directories], file=self._config_file
        )
        self.overrides = overrides
        self.session = Session(Console(stderr=True, highlight=False))
        self._settings = settings
        self._enhancer_objects = enhancer_objects or {}
        self._command_prefix = ["conebench", "run"]
        if self._config_file:
            self._command_prefix += ["--config", str(self._config_file)]
        for directory in directories:
            self._command_prefix += ["--config-dir", str(directory)]
        self._command = command or [*self._command_prefix, *overrides]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.session.close()

    def compose_config(self, point: SweepPoint | None = None) -> Config:
        """The config of `point`. Without one, the overrides must not be a sweep."""
        if point is None:
            (point,) = self.composer.list_points(self.overrides, sweep=False)
        return papers.validate_config(self.composer.compose(point, self._settings))

    def build_plan(self, config: Config) -> Plan:
        """Run only the planning step, as a dry run does."""
        record = RecordOptions(config=config, config_file=self._config_file)
        return plan_experiment(create_experiment(record, self.session, self._enhancer_objects), self.session)

    def run(self, notes: Sequence[str] = ()) -> Run:
        config = self.compose_config()
        return self._run_experiment(
            RecordOptions(config=config, config_file=self._config_file, command=self._command, notes=notes)
        )

    def sweep(self) -> Sweep:
        """Run every point. A point that fails is listed in `Sweep.failures`, and does not stop the others."""
        from conebench.report.sweep import write_sweep

        point_configs, failures = self._compose_sweep()
        configs = [config for _, config in point_configs]
        sweep_id = compute_digest([config.model_dump() for config in configs])[:ID_LENGTH]
        directory = Path(configs[0].output or f"runs/{sanitize_name(configs[0].experiment)}-sweep-{sweep_id}")
        if (directory / "provenance.json").exists():
            raise ConebenchError(f"{directory} holds a run, so a sweep cannot use it. Set another output.")
        runs = []
        for point, config in point_configs:
            self.session.print_message(point.label, "bold")
            record = RecordOptions(
                config=config,
                config_file=self._config_file,
                command=[*self._command_prefix, *point.overrides],
                sweep=SweepMetadata(id=sweep_id, point=point.swept_values),
                directory_prefix=Path(f"{directory}/{sanitize_name(point.label)}"),
            )
            try:
                runs.append(self._run_experiment(record))
            except (ConebenchError, OSError) as error:
                failures[point.label] = str(error)
                self.session.print_message("failed", "red")
        result = Sweep(directory, runs, failures, sweep_id)
        for backup_path in write_sweep(result):
            self.session.print_message(
                f"An earlier sweep{backup_path.suffix} differs, and is kept as {backup_path}"
            )
        if runs:
            log_to_mlflow(directory, configs[0], self.session)
        return result

    def _run_experiment(self, record: RecordOptions) -> Run:
        result = run_pipeline(create_experiment(record, self.session, self._enhancer_objects), self.session)
        assert isinstance(result, Run)
        return result

    def _compose_sweep(self) -> tuple[list[tuple[SweepPoint, Config]], dict[str, str]]:
        """The valid points with their configs, and the error message of each invalid point, by label."""
        point_configs, failures = {}, {}
        for point in self.composer.list_points(self.overrides, sweep=True):
            try:
                point_configs[point.label] = point, self.compose_config(point)
            except ConebenchError as error:
                failures[point.label] = str(error)
        if not point_configs:
            raise ConebenchError("\n".join(dict.fromkeys(failures.values())))
        ray_configs = [config.ray for _, config in point_configs.values()]
        if any(ray_config != ray_configs[0] for ray_config in ray_configs):
            raise ConebenchError("A sweep has one Ray instance, so its points cannot differ in ray.*.")
        return list(point_configs.values()), failures
