"""Each kind of report in a real browser, on a desktop and on a phone."""

import base64
import contextlib
import re

import numpy as np
import pytest

from conebench.report.run import Sweep
from conebench.report.sweep import write_sweep
from conebench.text import escape_control_characters
from tests.browser import VIEWPORT_WIDTHS, launch_chromium
from tests.report.test_gaps import build_pilot_run
from tests.report.test_views import write_run_views
from tests.results.fabricate import (
    HOSTILE_NAMES,
    MODELS,
    build_mixed_trials,
    build_paired_trials,
    declare_system,
    write_fake_run,
    write_hostile_run,
)

SYSTEMS = MODELS | {HOSTILE_NAMES[0]: declare_system(0.1)}


def build_paired_report(directory):
    trials = build_paired_trials(30, noise=["bus", HOSTILE_NAMES[0], "cafe"], snr_db=[2.5, 7.5])
    return write_run_views(write_fake_run(directory, SYSTEMS, trials, metrics=["pesq_wb", "llr"]))


def build_robustness_report(directory):
    trials = build_mixed_trials(5, 5, snrs=[5])
    trials = trials.loc[trials.index.repeat(2)].assign(degradation=["none", HOSTILE_NAMES[0]] * 25)
    gains = np.tile([0.5, -0.2], 25) + np.random.default_rng(0).normal(0, 0.02, 50)
    return write_run_views(
        write_fake_run(
            directory, {"net": declare_system(gains)}, trials.reset_index(drop=True), undamaged="none"
        )
    )


def build_sweep_report(directory):
    points = ({"id": "a", "point": {HOSTILE_NAMES[0]: size}} for size in (1, 2))
    runs = [
        write_fake_run(directory / str(index), SYSTEMS, build_mixed_trials(), seed=index, sweep=point)
        for index, point in enumerate(points)
    ]
    write_sweep(sweep := Sweep(directory, runs, {HOSTILE_NAMES[0]: HOSTILE_NAMES[0]}))
    return sweep


REPORT_CASES = {
    "paired": (build_paired_report, "large has the highest mean gain in pesq_wb"),
    "unseen_noise": (
        lambda directory: write_run_views(write_fake_run(directory, notes=HOSTILE_NAMES)),
        "Selection, judged by pesq_raw",
    ),
    "generalisation": (
        lambda directory: write_run_views(build_pilot_run(directory)),
        "net reliably loses",
    ),
    "robustness": (build_robustness_report, f"breaks under {HOSTILE_NAMES[0]}"),
    "sweep": (build_sweep_report, "Cross-validated over speakers"),
    "failures": (
        lambda directory: write_run_views(
            write_hostile_run(directory, lose="system == '=1+1' and noise == '=1+1'")
        ),
        "=1+1 failed 10 of 50 trials",
    ),
}


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as chromium:
        yield chromium


@contextlib.contextmanager
def open_report(browser, directory, width):
    """Yield the page, then assert that it raised no error or dialog and made no network request."""
    errors, requests, report_url = [], [], (directory / "report.html").as_uri()
    with contextlib.closing(browser.new_page(viewport={"width": width, "height": 800})) as page:
        for event in ("console", "pageerror", "dialog", "requestfailed"):
            page.on(event, lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report_url)
        page.evaluate("pageData.then(() => document.querySelectorAll('details').forEach(d => d.open = true))")
        yield page
    assert errors == []
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [report_url]


@pytest.mark.parametrize("kind", REPORT_CASES)
def test_a_report_fits_the_viewport_with_legible_figures_and_escaped_names(browser, tmp_path, kind):
    build_report, expected = REPORT_CASES[kind]
    build_report(tmp_path)
    for width in VIEWPORT_WIDTHS:
        with open_report(browser, tmp_path, width) as page:
            text = page.inner_text("body")
            assert expected in text
            assert all(
                escape_control_characters(name) in text
                for name in HOSTILE_NAMES[: 5 if kind == "failures" else 1]
            )
            assert (page.locator("script").count(), page.locator("b").count()) == (2, 0)
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.locator(".finding").first.bounding_box()["y"] < 400
            assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
            figures = page.evaluate(
                "[...document.querySelectorAll('.figures img')].map(i => [i.src, i.width])"
            )
            assert figures
            for source, pixels in figures:
                svg = base64.b64decode(source.partition(",")[2]).decode()
                points = 100 * min(map(float, re.findall(r"scale\(([\d.]+) -[\d.]+\)\">", svg)))
                assert points * pixels / float(re.search(r'viewBox="0 0 ([\d.]+)', svg)[1]) >= 10


def test_any_metric_by_two_labels_can_be_displayed_and_downloaded(browser, tmp_path):
    run = build_paired_report(tmp_path)
    rows = run.scores.query("metric == 'llr' and system == 'small' and noise == 'bus' and snr_db == 7.5")
    with open_report(browser, tmp_path, VIEWPORT_WIDTHS[1]) as page:
        for menu, label in zip(
            page.locator("select").all(), ("llr", "gains", "noise", "input SNR"), strict=True
        ):
            menu.select_option(label=label)
        page.get_by_text("Gain in llr, by input SNR and noise").wait_for()
        assert page.locator("#view tbody tr").count() == 7
        assert (
            f"{rows.gain.mean():.3f}"
            in page.locator("#view tr", has_text=re.compile("7.5 dB.*bus")).inner_text()
        )
        downloads = {}
        for name in ("CSV", "Markdown", "LaTeX"):
            with page.expect_download() as download:
                page.locator("#view").get_by_role("button", name=name).click()
            downloads[download.value.suggested_filename.rpartition(".")[2]] = (
                download.value.path().read_text()
            )
    assert all(f"{rows.gain.mean():.3f}" in text for text in downloads.values())
    assert downloads["csv"].startswith("input SNR,noise,large,small,")
    assert "<script>" not in downloads["md"] + downloads["tex"]
    assert r"\label{tab:by-snr-by-noise-llr-gains}" in downloads["tex"]


def test_every_example_has_playable_audio_for_every_system(browser, tmp_path):
    build_paired_report(tmp_path)
    with open_report(browser, tmp_path, VIEWPORT_WIDTHS[0]) as page:
        for clips in page.locator(".clips").all():
            assert clips.locator("strong").all_inner_texts() == ["noisy input", "clean reference", *SYSTEMS]
            assert re.search(r"pesq_wb \d\.\d+, llr", clips.inner_text())
            assert {"kHz", "s", "4", "0.2"} <= set(clips.locator("i").all_inner_texts())
        seconds = page.evaluate(
            """() => Promise.all([...document.querySelectorAll("audio")].map(async player => {
                player.load();
                while (!player.readyState && !player.error) await new Promise(r => setTimeout(r, 20));
                return player.duration;
            }))"""
        )
    assert seconds == pytest.approx([0.5] * 20, abs=0.11)
