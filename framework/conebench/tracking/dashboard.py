"""The layout of a run in MLflow: a parent entry, a child for each system, and another parent for a sweep.

An **entry** is what MLflow calls a run. Import this module only where MLflow's telemetry is disabled, as it
is in the tracker's worker.
"""

import json
import math
import re
import time
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException

from conebench.fingerprint import compute_digest
from conebench.provenance import serialize_metadata
from conebench.report.caveats import list_run_warnings
from conebench.report.gaps import describe_gap_exclusions
from conebench.report.run import Run, Sweep
from conebench.report.sweep_wording import (
    describe_failures,
    describe_lack_of_gain,
    list_best_settings,
    list_sweep_findings,
)
from conebench.report.wording import (
    REAL_DATA_COMMAND,
    SYNTHETIC_DATA_WARNING,
    describe_run_size,
    format_knowledge,
)
from conebench.results.files import encode_csv, make_slug
from conebench.results.intervals import GAP_FACTORS
from conebench.results.run import flatten_config, format_point_name, get_sweep_point
from conebench.text import escape_control_characters, escape_markdown, format_list, redact_passwords
from conebench.tracking import metrics, store

PARENT_TAG = "mlflow.parentRunId"
DESCRIPTION_TAG = "mlflow.note.content"
EXPERIMENT_KIND_TAG = "mlflow.experimentKind"
VIEW_TAG = "mlflow.sharedViewState.conebench"
VIEW_DIGEST_TAG = "conebench.view"
"""The digest of the view as conebench last saved it. It differs once the user has edited the view."""
KEY_TAG = "conebench.key"
"""Identifies the run or the sweep that an entry belongs to."""
SOURCE_TAGS = {"mlflow.source.name": "conebench", "mlflow.source.type": "LOCAL"}

# These keep within the limits of MLflow's SQL stores.
MAX_TAG_LENGTH = 5000
MAX_PARAMETER_LENGTH = 6000
MAX_ENTRY_NAME_LENGTH = 240
MAX_NAME_LENGTH = 200
MAX_REPLACED_NAME_LENGTH = 180
"""The part of a deleted experiment's name that its replacement keeps, leaving space for a suffix."""

MAX_VIEW_METRIC_COUNT = 13
"""Limits the width of the saved view."""
MAX_LISTED_CONTROL_COUNT = 10

RUN_ARTIFACTS = (
    "report.html",
    "config.yaml",
    "provenance.json",
    "scores.parquet",
    "pool.parquet",
    "tables",
    "figures",
    "summary.csv",
    "differences.csv",
    "selectors.csv",
    "ranks.csv",
    "robustness.csv",
    "texts.csv",
    "gaps.csv",
    "gaps_by_noise.csv",
    "gap_affinities.csv",
    "gap_correlations.csv",
)
SWEEP_ARTIFACTS = (
    "report.html",
    "sweep.png",
    "sweep.pdf",
    "sweep.csv",
    "sweep_best.csv",
    "sweep_settings.csv",
)


class Dashboard:
    def __init__(self, client: Any, database_path: Path | None, experiment_name: str | None) -> None:
        """With `experiment_name=None`, each run goes to the MLflow experiment named after its own."""
        self._client, self._database_path, self._experiment_name = client, database_path, experiment_name

    def log_run(self, run: Run) -> str:
        """Return the id of the run's one entry, which is replaced if the scores have changed."""
        experiment_id = self._ensure_experiment(run)
        entry_id = self._ensure_run_entry(experiment_id, run)
        self._set_source_tag(experiment_id, entry_id, run.folder)
        return entry_id

    def log_sweep(self, sweep: Sweep) -> None:
        experiment_id = self._ensure_experiment(sweep.runs[0])
        points = [(self._ensure_experiment(run), self.log_run(run)) for run in sweep.runs]
        entry_id = self._ensure_sweep_entry(experiment_id, sweep, points)
        self._set_source_tag(experiment_id, entry_id, sweep.folder, [point_id for _, point_id in points])

    def _set_source_tag(
        self, experiment_id: str, entry_id: str, directory: Path, point_ids: Sequence[str] = ()
    ) -> None:
        """With this tag, `store.find_logged_run_id` finds the entry without importing MLflow."""
        if self._database_path:
            source_digest = store.compute_source_digest(directory, self._experiment_name, point_ids)
            experiment_name = self._client.get_experiment(experiment_id).name
            self._client.set_tag(entry_id, store.SOURCE_TAG, f"{source_digest} {experiment_name}")

    def _ensure_run_entry(self, experiment_id: str, run: Run) -> str:
        metadata, panel = run.metadata, run.get_panel()
        key = compute_digest(metadata.identity, str(run.folder))
        content_digest = compute_digest(
            encode_csv(run.summary()), metadata.created, serialize_metadata(metadata.sweep)
        )
        if entry_id := self._keep_current_entry(experiment_id, key, content_digest):
            return entry_id
        name = format_point_name(run)
        shared_tags = SOURCE_TAGS | {
            KEY_TAG: key,
            "run": f"{_sanitize_text(name)[:MAX_NAME_LENGTH]} ({key[:4]})",
        }
        tags = shared_tags | {
            "level": "run",
            "folder": _sanitize_text(run.folder),
            "claim": _sanitize_text(panel.claims[0].name),
            DESCRIPTION_TAG: _format_description(_describe_run(run)),
        }
        parameters = _flatten_settings(run) | get_sweep_point(run)
        parameters["leader"] = next(iter(panel.standings), "none")
        start_ms, end_ms = _get_time_range(run)
        entry_id = self._create_entry(
            experiment_id, name, tags, parameters, metrics.list_run_values(run), start_ms
        )
        self._log_artifacts(entry_id, run.folder, RUN_ARTIFACTS)
        self._create_system_entries(
            experiment_id, run, shared_tags | {"level": "system", PARENT_TAG: entry_id}
        )
        self._client.set_terminated(entry_id, end_time=end_ms)
        self._save_view(experiment_id, run)
        self._client.set_tag(entry_id, store.CONTENT_TAG, content_digest)
        return entry_id

    def _create_system_entries(self, experiment_id: str, run: Run, tags: dict[str, str]) -> None:
        point, systems = get_sweep_point(run), run.metadata.systems
        # A child repeats the settings, so that one chart can plot any system's gain against a swept setting.
        settings = {
            key: value for key, value in _flatten_settings(run).items() if not key.startswith("systems")
        }
        values = metrics.group_system_values(run)
        start_ms, end_ms = _get_time_range(run)
        for rank, name in enumerate(dict.fromkeys([*run.get_panel().ranking.index, *systems]), 1):
            parameters = settings | point
            for key, value in serialize_metadata(systems[name]).items():
                if value not in (None, []):
                    parameters[f"system.{key}"] = value
            parameters |= {"system": name, "system.knows": format_knowledge(systems[name])}
            title = f"{name} {format_point_name(run)}" if point else name
            # MLflow lists the newest entry first, so an offset of `rank` milliseconds sorts them by rank.
            entry_id = self._create_entry(
                experiment_id, title, tags, parameters, values[name], start_ms - rank
            )
            self._client.set_terminated(entry_id, end_time=end_ms - rank)

    def _ensure_sweep_entry(self, experiment_id: str, sweep: Sweep, points: list[tuple[str, str]]) -> str:
        """`points` holds the experiment id and the entry id of each point."""
        parameters, description = summarize_sweep(sweep)
        key = compute_digest("sweep", sweep.id, str(sweep.folder))
        content_digest = compute_digest(points, description)
        if entry_id := self._keep_current_entry(experiment_id, key, content_digest):
            return entry_id
        tags = SOURCE_TAGS | {
            KEY_TAG: key,
            "level": "sweep",
            "folder": _sanitize_text(sweep.folder),
            DESCRIPTION_TAG: _format_description(description),
        }
        swept_keys = list(dict.fromkeys(name for run in sweep.runs for name in get_sweep_point(run)))
        for swept_key in swept_keys:
            swept_values = dict.fromkeys(str(get_sweep_point(run).get(swept_key)) for run in sweep.runs)
            parameters[f"swept.{swept_key}"] = ", ".join(swept_values)
        start_times, end_times = zip(*map(_get_time_range, sweep.runs), strict=True)
        # MLflow's table loads the newest hundred entries. Starting after its points keeps the sweep in it.
        start_ms = max(start_times) + 1
        name = f"sweep of {', '.join(swept_keys)}"
        entry_id = self._create_entry(
            experiment_id, name, tags, parameters, metrics.list_sweep_values(sweep), start_ms
        )
        self._log_artifacts(entry_id, sweep.folder, SWEEP_ARTIFACTS)
        for point_experiment_id, point_id in points:
            if point_experiment_id == experiment_id:
                self._client.set_tag(point_id, PARENT_TAG, entry_id)
        self._client.set_terminated(entry_id, end_time=start_ms + sum(end_times) - sum(start_times))
        self._client.set_tag(entry_id, store.CONTENT_TAG, content_digest)
        return entry_id

    def _keep_current_entry(self, experiment_id: str, key: str, content_digest: str) -> str | None:
        """Return the id of the complete, up-to-date entry with `key`. If there is none, delete the others."""
        entries = self._client.search_runs([experiment_id], f"tags.`{KEY_TAG}` = '{key}'")
        for entry in entries:
            if entry.data.tags.get(store.CONTENT_TAG) == content_digest:
                return str(entry.info.run_id)
        for entry in entries:
            self._client.delete_run(entry.info.run_id)
        return None

    def _ensure_experiment(self, run: Run) -> str:
        """Return the id of the active MLflow experiment that `run` is logged to."""
        name = _sanitize_text(self._experiment_name or run.metadata.experiment)[:MAX_NAME_LENGTH]
        # A deleted experiment keeps its name, and accepts no entries.
        while (experiment := self._get_or_create_experiment(name)).lifecycle_stage == "deleted":
            name = f"{name[:MAX_REPLACED_NAME_LENGTH]} (after {experiment.experiment_id})"[:MAX_NAME_LENGTH]
        # Without this tag, MLflow opens its pages for language models.
        if EXPERIMENT_KIND_TAG not in experiment.tags:
            self._client.set_experiment_tag(
                experiment.experiment_id, EXPERIMENT_KIND_TAG, "custom_model_development"
            )
        return str(experiment.experiment_id)

    def _get_or_create_experiment(self, name: str) -> Any:
        if experiment := self._client.get_experiment_by_name(name):
            return experiment
        artifact_uri = None
        if self._database_path:
            artifact_uri = (self._database_path.parent / "artifacts" / make_slug(name)).as_uri()
        try:
            self._client.create_experiment(name, artifact_uri)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        return self._client.get_experiment_by_name(name)

    def _save_view(self, experiment_id: str, run: Run) -> None:
        """Add a view to MLflow's Views menu, whose default shows no metric. An edited view is kept."""
        tags = self._client.get_experiment(experiment_id).tags
        if tags.get(VIEW_DIGEST_TAG) != (tags.get(VIEW_TAG) and compute_digest(tags[VIEW_TAG])):
            return
        state = {"selectedColumns": _list_view_columns(run), "runsHiddenMode": "SHOW_ALL"}
        view = json.dumps(
            {"name": "conebench", "createdAt": int(time.time() * 1000), "state": json.dumps(state)}
        )
        self._client.set_experiment_tag(experiment_id, VIEW_TAG, view)
        self._client.set_experiment_tag(experiment_id, VIEW_DIGEST_TAG, compute_digest(view))

    def _log_artifacts(self, entry_id: str, directory: Path, names: Iterable[str]) -> None:
        for name in names:
            if (directory / name).is_dir():
                self._client.log_artifacts(entry_id, str(directory / name), name)
            elif (directory / name).is_file():
                self._client.log_artifact(entry_id, str(directory / name))

    def _create_entry(
        self,
        experiment_id: str,
        name: str,
        tags: dict[str, str],
        parameters: dict[str, Any],
        values: list[metrics.LoggedValue],
        start_ms: int,
    ) -> str:
        entry = self._client.create_run(
            experiment_id, start_ms, tags, _sanitize_text(name)[:MAX_ENTRY_NAME_LENGTH]
        )
        self._client.log_batch(
            entry.info.run_id,
            metrics=[
                Metric(key, float(value), start_ms, step)
                for key, value, step in values
                if math.isfinite(value)
            ],
            params=[
                Param(make_slug(key), _sanitize_text(value)[:MAX_PARAMETER_LENGTH])
                for key, value in parameters.items()
            ],
        )
        return str(entry.info.run_id)


def summarize_sweep(sweep: Sweep) -> tuple[dict[str, str], str]:
    """The parameters `leader` and `controls` of a sweep's entry, and its description."""
    metric = sweep.points.metrics[0]
    rows, leader = list_best_settings(sweep, metric), "none"
    if rows and not describe_lack_of_gain(sweep, metric):
        leader = f"{rows[0]['system']} at {rows[0]['best']}"
    controls = []
    for system, settings in sweep.points.build_settings_table(metric).groupby("system", sort=False):
        if settings.control.all():
            controls.append(str(system))
        else:
            controls += [f"{system} at {name}" for name in settings.setting[settings.control]]
    sentences = [f"{sentence}." for sentence in list_sweep_findings(sweep, metric)]
    if controls:
        sentences.append(f"Controls and ceilings: {format_list(controls, MAX_LISTED_CONTROL_COUNT)}.")
    description = " ".join([*sentences, describe_failures(sweep, metric)]).strip()
    return {"leader": leader, "controls": ", ".join(controls) or "none"}, description


def _describe_run(run: Run) -> str:
    sentences = [run.finding(), describe_gap_exclusions(run.metadata), f"{describe_run_size(run)}."]
    sentences += list_run_warnings(run)
    if run.metadata.synthetic:
        sentences += [SYNTHETIC_DATA_WARNING, REAL_DATA_COMMAND]
    return " ".join(filter(None, sentences))


def _flatten_settings(run: Run) -> dict[str, Any]:
    """The run's config by dotted key, without the MLflow section."""
    return {key: value for key, value in flatten_config(run.config).items() if not key.startswith("mlflow.")}


def _list_view_columns(run: Run) -> list[str]:
    quantity, headline_slug = run.get_panel().quantity, make_slug(run.metrics[0])
    headline_prefixes = [f"{quantity}_low", f"{quantity}_high", "failed"]
    if run.gaps_by_metric:
        headline_prefixes += [f"gap_{factor}" for factor in GAP_FACTORS]
    return [
        "attributes.`Duration`",
        *(f"params.`{make_slug(key)}`" for key in ("leader", "system.knows", *get_sweep_point(run))),
        *(f"metrics.`{quantity}/{make_slug(metric)}`" for metric in run.metrics[:MAX_VIEW_METRIC_COUNT]),
        *(f"metrics.`{prefix}/{headline_slug}`" for prefix in headline_prefixes),
    ]


def _get_time_range(run: Run) -> tuple[int, int]:
    """The run's start and end, in milliseconds since the epoch."""
    end_ms = round(1000 * datetime.fromisoformat(run.metadata.created).timestamp())
    return end_ms - round(1000 * run.metadata.seconds), end_ms


def _sanitize_text(value: object) -> str:
    return redact_passwords(escape_control_characters(str(value)))


def _format_description(text: str) -> str:
    """Escape `text` as Markdown, and truncate it to the length of a tag without splitting an escape."""
    return re.sub(r"&#?\d*$", "", escape_markdown(_sanitize_text(text))[:MAX_TAG_LENGTH])
