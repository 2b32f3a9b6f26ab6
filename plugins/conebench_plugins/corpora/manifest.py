"""A table that lists the files, for any corpus whose layout has no plugin."""

import os
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from conebench.audio.files import open_recording
from conebench.data.sheets import SheetRow, parse_sexes, read_sheet
from conebench.interfaces import Noise, Utterance
from conebench_plugins.corpora.listing import build_utterances, get_stem


@dataclass(frozen=True)
class Manifest:
    """A CSV or TSV file: path, speaker and perhaps sex, utterance and text; or path and perhaps noise."""

    priority = 10

    def recognises(self, root: Path) -> bool:
        return root.suffix.lower() in (".csv", ".tsv", ".tab", ".txt") and root.is_file()

    def speech(self, root: Path) -> list[Utterance]:
        rows = read_sheet(root, "path", "speaker")
        sexes = parse_sexes(rows)
        if any(row.cells.get("utterance") for row in rows):
            utterances = [
                Utterance(
                    row["speaker"],
                    row["utterance"],
                    open_recording(_resolve_path(root, row)),
                    sexes.get(row["speaker"]),
                )
                for row in rows
            ]
        else:
            utterances = build_utterances(((row["speaker"], _resolve_path(root, row)) for row in rows), sexes)
        texts = {str(open_recording(_resolve_path(root, row))): row.cells.get("text") for row in rows}
        return [
            replace(utterance, transcript=texts.get(str(utterance.recording))) for utterance in utterances
        ]

    def noises(self, root: Path) -> list[Noise]:
        rows = read_sheet(root, "path")
        files = [_resolve_path(root, row) for row in rows]
        if not any(row.cells.get("noise") for row in rows):
            return [Noise(get_stem(path), (open_recording(path),)) for path in files]
        members = defaultdict(list)
        for row, path in zip(rows, files, strict=True):
            members[row["noise"]].append(open_recording(path))
        return [Noise(name, tuple(recordings)) for name, recordings in members.items()]


def _resolve_path(manifest: Path, row: SheetRow) -> Path:
    """The row's path may be relative to `manifest`, and may use backslashes."""
    return manifest.parent / os.path.expanduser(row["path"].replace("\\", "/"))
