"""Start-up and the cache, through the command line and through Python."""

import conebench


def test_start_up(time_command, record_row):
    for argument in ("--help", "plugins"):
        record_row(f"conebench {argument}", min(time_command(argument) for _ in range(3)))


def test_the_demo(time_command, record_row, time_call, tmp_path):
    first, second = ([f"output={tmp_path}/{name}", f"cache={tmp_path}/{name} cache"] for name in "ab")
    record_row("the demo, as a command", time_command("run", *first))
    record_row("the demo, from Python", time_call(lambda: conebench.run(*second), 1))


def test_repeating_a_run_and_adding_a_measure(data_directory, time_command, record_row, tmp_path):
    arguments = [
        "run",
        "experiment=unseen_noise",
        f"speech.root={data_directory}/speech",
        f"noise.root={data_directory}/noise",
    ]
    arguments += ["speech.max_speakers=3", f"cache={tmp_path}/cache"]
    first = time_command(*arguments, "~systems.orientation", f"output={tmp_path}/first")
    repeat = time_command(*arguments, "~systems.orientation", f"output={tmp_path}/first")
    record_row("repeat a finished run of 90 mixtures", repeat, "the first run", first)
    record_row(
        "add a measure to it", time_command(*arguments, f"output={tmp_path}/second"), "the first run", first
    )
