"""Select the report's example trials, and encode their audio and spectrograms for the page."""

import io
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

from conebench.audio.files import resample_audio
from conebench.audio.stft import Stft
from conebench.numerics.arrays import Array
from conebench.provenance import ExampleMetadata, RunMetadata, serialize_metadata
from conebench.report.rounding import format_number
from conebench.report.wording import list_systems_by_rank
from conebench.results.run import Record

TITLE_TEMPLATES = {
    "median": "A typical trial: the median {quantity} of {system}",
    "worst": "A hard trial: the worst score of {system}",
    "least_gain": "The least {quantity} of {system}",
    "beaten": "Where {system} does worst against the others",
    "best": "The best {quantity} of {system}",
}
"""By `ExampleMetadata.label`."""
MAX_CLIP_SECONDS = 15
MAX_TOTAL_SECONDS = 300
"""This much audio keeps a report under 10 MB. With many systems, each clip is shorter."""
SPECTROGRAM_RANGE_DB = 70
_MP3_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
_PEAK_AMPLITUDE = 0.9
"""Leaves headroom for the overshoot of MP3 encoding."""
_MAX_PEAK_RATIO = 4
"""Peaks above this multiple of the first signal's are clipped, so that the other signals stay audible."""
_MIN_SPECTROGRAM_ROW_COUNT = 128
"""The height of a spectrogram on the page, in pixels."""
_MAX_CAPTION_METRIC_COUNT = 3
"""More scores than this do not fit above a spectrogram."""


@dataclass(frozen=True)
class Player:
    """One signal of an example. `mp3` and `jpeg` are empty if the system failed the trial."""

    name: str
    scores: str
    mp3: bytes = b""
    jpeg: bytes = b""


@dataclass(frozen=True)
class Excerpt:
    """One example on the page. `players` is empty if the audio cannot be read from the run directory."""

    metadata: ExampleMetadata
    title: str
    players: tuple[Player, ...] = ()
    seconds: float = 0
    max_frequency_khz: float = 0
    is_truncated: bool = False

    @staticmethod
    def list_ticks(axis_end: float) -> list[tuple[str, float]]:
        """List at most five round values below `axis_end`, each as its label and its position in per cent."""
        step = next(step for step in (0.1, 0.2, 0.5, 1, 2, 5, 10, 50) if axis_end / step <= 5)
        # The last tenth of the axis holds the unit.
        indices = range(math.ceil(0.9 * axis_end / step))
        return [(f"{index * step:g}", round(100 * index * step / axis_end, 1)) for index in indices]


def select_examples(scores: pd.DataFrame, metadata: RunMetadata) -> list[ExampleMetadata]:
    """Select among the trials that the leader scored or, if no system competes, that the best ceiling did."""
    run = Record(Path(), scores, pd.DataFrame(), {}, serialize_metadata(metadata))
    panel = run.get_panel()
    systems_with_outputs = [name for name in panel.ranking.index if not metadata.systems[name].is_control]
    if not (system := next(iter([*panel.standings, *systems_with_outputs]), None)):
        return []
    system_scores = panel.raw_scores[system].dropna()
    # Multiplied by `panel.sign`, higher is better in every metric.
    oriented_scores = panel.sign * system_scores
    gains = panel.sign * (system_scores - panel.raw_noisy_scores[system_scores.index])
    order = gains.fillna(oriented_scores).sort_values(kind="stable").index
    median, worst, best = order[len(order) // 2], oriented_scores.idxmin(), order[-1]
    other_systems = [name for name in panel.standings if name != system]
    best_other_scores = (panel.sign * panel.raw_scores[other_systems]).max(axis=1)
    leads = oriented_scores - np.fmax(best_other_scores, panel.sign * panel.raw_noisy_scores)
    leads = leads.drop(list({median, worst, best})).dropna()
    trials = {
        "median": median,
        "worst": worst,
        "beaten": None if leads.empty else leads.idxmin(),
        "best": best,
    }
    trial_labels = run.trials[list(metadata.labels)]
    trial_labels = trial_labels.astype(object).where(trial_labels.notna(), None)
    return [
        ExampleMetadata(
            label=label,
            system=system,
            metric=panel.metric,
            gain=float(gains[trial]) if panel.quantity == "gain" else None,
            score=float(system_scores[trial]),
            trial=trial_labels.loc[trial].to_dict(),
            digest=run.trials.digest[trial],
        )
        for label, trial in trials.items()
        if trial is not None
    ]


def build_excerpts(run: Record) -> list[Excerpt]:
    examples = run.metadata.examples
    # Each example also has a noisy and a clean signal.
    signal_count = sum(2 + len(example.outputs) for example in examples)
    return [
        _build_excerpt(run, example, min(MAX_CLIP_SECONDS, MAX_TOTAL_SECONDS / signal_count))
        for example in examples
    ]


def _build_excerpt(run: Record, example: ExampleMetadata, max_seconds: float) -> Excerpt:
    title = TITLE_TEMPLATES[example.label].format(system=example.system, quantity=run.get_panel().quantity)
    entries = _list_signals(run, example)
    try:
        audio = {path: _read_audio(run.folder, path) for _, path, _ in entries if path}
    except (OSError, soundfile.SoundFileError):
        return Excerpt(example, title)
    first_signal, rate = next(iter(audio.values()))
    length = min(len(first_signal), round(max_seconds * rate))
    signals = {path: np.pad(samples, (0, length))[:length] for path, (samples, _) in audio.items()}
    # All signals share one gain and one colour scale, so that their levels can be compared.
    peaks = [np.abs(samples).max(initial=1e-9) for samples in signals.values()]
    scale = _PEAK_AMPLITUDE / min(max(peaks), _MAX_PEAK_RATIO * peaks[0])
    signals = {path: np.clip(samples * scale, -1, 1) for path, samples in signals.items()}
    stft = Stft(rate, 32, 12, round(rate * 0.032))
    levels_db = {
        path: 20 * np.log10(np.abs(stft.forward(samples)) + 1e-9) for path, samples in signals.items()
    }
    max_level_db = max(levels.max() for levels in levels_db.values())
    players = tuple(
        Player(
            name,
            scores,
            _encode_mp3(signals[path], rate),
            _render_spectrogram(levels_db[path] - max_level_db),
        )
        if path
        else Player(name, scores)
        for name, path, scores in entries
    )
    return Excerpt(
        example, title, players, length / rate, rate / 2000, is_truncated=length < len(first_signal)
    )


def _list_signals(run: Record, example: ExampleMetadata) -> list[tuple[str, str | None, str]]:
    """List the name, path and formatted scores of each signal. A system that failed the trial has no path."""
    rows = run.scores
    for label, level in example.trial.items():
        rows = rows[rows[label].isna() if level is None else rows[label] == level]
    entries: list[tuple[str, str | None, str]] = []
    if example.noisy:
        entries.append(("noisy input", example.noisy, _format_scores(run, rows, "noisy")))
    if example.clean:
        entries.append(("clean reference", example.clean, ""))
    for system in list_systems_by_rank(run):
        system_rows = rows[rows.system == system]
        has_failed = system_rows.enhanced.isna().all() and not run.metadata.systems[system].is_control
        if system in example.outputs or has_failed:
            entries.append(
                (system, example.outputs.get(system), _format_scores(run, system_rows, "enhanced"))
            )
    return entries


def _format_scores(run: Record, rows: pd.DataFrame, column: str) -> str:
    """Format the first metrics' scores in `column`, or the error if there are none."""
    scores = rows.groupby("metric", sort=False)[column].first().dropna().head(_MAX_CAPTION_METRIC_COUNT)
    if scores.empty:
        errors = rows.error.dropna()
        return "" if errors.empty else f"failed: {errors.iloc[0]}"
    return ", ".join(
        f"{metric} {format_number(run.get_panel(str(metric)), score)}" for metric, score in scores.items()
    )


def _read_audio(run_directory: Path, relative_path: str) -> tuple[Array, int]:
    path = (run_directory / relative_path).resolve()
    if not path.is_relative_to(run_directory.resolve()):
        raise OSError(f"Example {relative_path} resolves to {path}, which is outside {run_directory}.")
    samples, rate = soundfile.read(io.BytesIO(path.read_bytes()), dtype="float32")
    return np.nan_to_num(samples), rate


def _encode_mp3(samples: Array, rate: int) -> bytes:
    mp3_rate = min((candidate for candidate in _MP3_RATES if candidate >= rate), default=_MP3_RATES[-1])
    buffer = io.BytesIO()
    soundfile.write(
        buffer, resample_audio(samples, rate, mp3_rate), mp3_rate, format="MP3", compression_level=0.2
    )
    return buffer.getvalue()


def _render_spectrogram(levels_db: Array) -> bytes:
    """Render bins x frames as a JPEG, with adjacent bins merged by their maximum."""
    from matplotlib.image import imsave

    bins_per_row = max(1, len(levels_db) // _MIN_SPECTROGRAM_ROW_COUNT)
    row_count = len(levels_db) // bins_per_row
    image = levels_db[: row_count * bins_per_row].reshape(row_count, bins_per_row, -1).max(axis=1)
    buffer = io.BytesIO()
    imsave(buffer, image, vmin=-SPECTROGRAM_RANGE_DB, vmax=0, cmap="magma", origin="lower", format="jpeg")
    return buffer.getvalue()
