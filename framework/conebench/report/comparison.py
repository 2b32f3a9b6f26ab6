"""Print the differences between runs, in their settings and in their scores."""

from collections.abc import Sequence

from rich.console import Console

from conebench.config.schema import EXECUTION_KEYS
from conebench.report.caveats import list_caveats
from conebench.report.console import print_table, print_text
from conebench.report.table_model import MISSING_TEXT, Cell, Table
from conebench.report.tables import build_contrasts_table, build_runs_table
from conebench.report.wording import format_metric_name
from conebench.results.compare import (
    assign_run_names,
    can_pair_by_digest,
    compare,
    join_shared_trials,
    select_shared_metric,
)
from conebench.results.run import Record, flatten_config
from conebench.text import format_count, redact_passwords

PAIRED_BY_NAME_NOTE = (
    "A run in format 1 has no digests of its audio, so trials are paired by their names and noisy score."
)


def print_comparison(runs: Sequence[Record], console: Console, metric: str | None = None) -> None:
    metric = select_shared_metric(runs, metric)
    runs_by_name, changes = assign_run_names(runs), compare(runs, metric)
    settings_table = _build_settings_table(runs_by_name)
    print_table(settings_table, console)
    if not settings_table.cells:
        print_text(console, "The runs have the same settings, data and code.")
    print_table(build_runs_table(runs_by_name, metric), console)
    for name, run in runs_by_name.items():
        for caveat in list_caveats(run, [metric]):
            print_text(console, f"{name}: {caveat}", "yellow")

    (first_name, first_panel), *later_panels = (
        (name, run.get_panel(metric)) for name, run in runs_by_name.items()
    )
    for name, panel in later_panels:
        shared_panel = join_shared_trials(first_panel, panel)
        pairing_notes = [] if can_pair_by_digest(first_panel, panel) else [PAIRED_BY_NAME_NOTE]
        if shared_panel.trials.empty:
            message = f"{name} and {first_name} share no trial with the same audio, so nothing is tested."
            console.print()
            print_text(console, " ".join([message, *pairing_notes]))
            continue
        differences = changes[changes.run == name]
        systems, others = differences.system, differences.other
        differences = differences.set_index(systems.where(systems == others, systems + " over " + others))
        notes = (
            f"Paired on {format_count(len(shared_panel.trials), 'shared trial')}, of "
            f"{len(first_panel.trials):,} in {first_name} and {len(panel.trials):,} in {name}.",
            *pairing_notes,
        )
        title = f"Lead of {name} over {first_name}, in {format_metric_name(shared_panel)}"
        print_table(build_contrasts_table("changes", title, shared_panel, differences, notes), console)


def _build_settings_table(runs: dict[str, Record]) -> Table:
    """Tabulate the settings, data and code in which `runs` differ."""
    shared_systems = set.intersection(*(set(run.metadata.systems) for run in runs.values()))
    settings_by_run = [_collect_settings(run) for run in runs.values()]
    cells: list[list[Cell]] = []
    for key in dict.fromkeys(key for settings in settings_by_run for key in settings):
        values = [redact_passwords(str(settings.get(key, MISSING_TEXT))) for settings in settings_by_run]
        section, *subkeys = key.split(".")
        # The row "systems" shows which systems a run lacks, so their settings and plugins get no rows.
        is_unshared_system = section == "systems" and bool(subkeys) and subkeys[0] not in shared_systems
        is_unshared_plugin = section == "plugin" and len(set(values) - {MISSING_TEXT}) == 1
        if len(set(values)) > 1 and not (
            section in EXECUTION_KEYS or is_unshared_system or is_unshared_plugin
        ):
            cells.append([key, *values])
    header = ["setting", *runs]
    return Table("settings", "Settings that differ", header, cells, text_columns=tuple(range(len(header))))


def _collect_settings(run: Record) -> dict[str, object]:
    metadata = run.metadata
    settings = {key: value for key, value in flatten_config(run.config).items() if value is not None}
    settings["systems"] = ", ".join(metadata.systems)
    for name, source in metadata.data.items():
        settings[f"{name} fingerprint"] = source.fingerprint[:12]
    for plugin in metadata.plugins:
        settings[f"plugin.{plugin.kind}.{plugin.name}"] = f"{plugin.version} {plugin.code[:8]}"
    return settings | {f"package.{name}": version for name, version in metadata.packages.items()}
