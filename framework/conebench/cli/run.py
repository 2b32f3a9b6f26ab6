"""conebench run: run an experiment or a sweep."""

from typing import TYPE_CHECKING

from rich.console import Console

from conebench.cli.config_arguments import create_config_parser, resolve_config_arguments
from conebench.report.console import print_text
from conebench.text import format_count

if TYPE_CHECKING:
    from conebench.api.runner import Runner
    from conebench.config.schema import Config
    from conebench.report.run import Run, Sweep


def main(argv: list[str]) -> int:
    parser = create_config_parser(
        "run",
        "Run an experiment: demo (the default), paired, generalisation, robustness, specialists, "
        "unseen_noise, unseen_speaker, unseen_both or leaderboard.",
        "experiment=paired test_set.clean=DIR test_set.noisy=DIR +systems.mine.outputs=DIR",
    )
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over KEY=A,B,C")
    parser.add_argument("-n", "--dry-run", action="store_true", help="count the work, and what is cached")
    parser.add_argument("--show-config", action="store_true", help="print every key and its value")
    parser.add_argument("--cfg", "-c", choices=["job"], help="Hydra's spelling of --show-config")
    parser.add_argument("--resolve", action="store_true", help="with --cfg; values are always resolved")
    args = parser.parse_intermixed_args(argv)
    overrides, config_file, config_directories = resolve_config_arguments(args)

    from conebench.api.runner import Runner

    console = Console(highlight=False)
    with Runner(overrides, config_file, config_directories) as runner:
        is_sweep = args.multirun or runner.composer.is_multirun(overrides)
        if not (args.dry_run or args.show_config or args.cfg):
            return show_sweep(runner.sweep(), console) if is_sweep else show_run(runner.run(), console)
        for point in runner.composer.list_points(overrides, sweep=is_sweep):
            config = runner.compose_config(point)
            if point.swept_values:
                print_text(console, f"# {point.label}", "bold")
            if args.dry_run:
                _print_dry_run(runner, config, console)
            else:
                print(config.to_yaml())
    return 0


def show_run(run: "Run", console: Console) -> int:
    """Print a finished run, and return the exit status."""
    from conebench.report.terminal import print_summary

    print_summary(run, console)
    print_text(console, f"Report: {run.folder / 'report.html'}", wrap=False)
    if missing_count := int(run.scores["error"].count()):
        print_text(console, f"{missing_count:,} of {len(run.scores):,} scores are missing.", "red")
    return 1 if missing_count else 0


def show_sweep(sweep: "Sweep", console: Console) -> int:
    """Print a finished sweep, and return the exit status."""
    from conebench.report.sweep import print_sweep

    print_sweep(sweep, console)
    if not sweep.runs:
        return 2
    print_text(console, f"Report: {sweep.folder / 'report.html'}", wrap=False)
    return 1 if sweep.failures or any(run.scores["error"].count() for run in sweep.runs) else 0


def _print_dry_run(runner: "Runner", config: "Config", console: Console) -> None:
    from conebench.api.dry_run import count_cached_jobs
    from conebench.api.session import ExecutionOptions

    plan = runner.build_plan(config)
    sizes = [
        format_count(len({trial.labels[factor] for trial in plan.trials}), factor)
        for factor in plan.test_set.factors
        if factor in plan.trials[0].labels
    ]
    sizes.append(format_count(len(plan.systems), "system"))
    print_text(console, f"{config.experiment}: {', '.join(sizes)}")
    scheduler = runner.session.create_trial_scheduler(ExecutionOptions.from_config(config), plan)
    for stage, count in count_cached_jobs(plan, scheduler).items():
        print_text(console, f"  {stage}: {count.total:,}, of which {count.cached:,} cached")
