"""Labels whose SNR is not a finite number, from the table to the report."""

import pytest

import conebench
from conebench_plugins.corpora import synthesis
from tests.scenes import generate_noise
from tests.trees import RATE, write_file


@pytest.mark.parametrize(("levels", "level_count"), [(["5", "clean", "-inf", "NA"], 4), (["NA", ""], 0)])
def test_run_with_non_finite_snr_labels_has_a_report(working_directory, levels, level_count):
    lines = ["file,snr"]
    for index, level in enumerate(levels * 2):
        clean = synthesis.synthesize_speech(0, index, 0, RATE)
        write_file(working_directory / f"clean/{index}.wav", clean)
        write_file(working_directory / f"noisy/{index}.wav", clean + 0.01 * generate_noise(RATE, index))
        lines.append(f"{index}.wav,{level}")
    write_file(working_directory / "labels.csv", "\n".join(lines))
    run = conebench.run(
        *("experiment=paired", "test_set.clean=clean", "test_set.noisy=noisy", "test_set.labels=labels.csv"),
        *("+systems.mmse.enhancer=log_mmse", "metrics=[si_sdr]"),
    )
    assert (run.folder / "report.html").exists()
    assert (run.folder / "figures/by_snr.pdf").exists() == (level_count > 0)
    assert len(run.get_panel().average_by("snr_db")) == max(level_count, 1)
