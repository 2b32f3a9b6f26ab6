"""Finding a recording's transcript in the text files that corpora store near their audio.

For `wav/p1/x.wav`, the candidates are, in order: `wav/p1/x.txt`; a line that starts with `x` in
`wav/p1/*.trans.txt`; and `p1/x.txt` in a sibling directory of `wav` whose name contains the word txt.
"""

import functools
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from conebench.data.sheets import read_text
from conebench.errors import ConebenchError
from conebench.fingerprint import compute_digest
from conebench.provenance import DataSourceMetadata

_TEXT_DIRECTORY_PATTERN = re.compile(r"(?<![a-z])(txt|text|transcripts?)(?![a-z])")
_MAX_ANCESTOR_COUNT = 3
"""The number of a recording's ancestor directories whose siblings are searched."""


@dataclass(frozen=True, slots=True)
class TranscriptSource:
    text: str | None
    """The transcript from the labels or the corpus plugin. If None, text files are searched."""
    recordings: tuple[Path, ...] = ()
    """The audio files near which to search, in order."""


def find_transcripts(sources: Mapping[str, TranscriptSource]) -> tuple[dict[str, str], list[str]]:
    """Return the transcripts that exist, by key of `sources`, and an input error for each bad text file."""
    find_transcript = functools.cache(_TranscriptFinder().find)
    transcripts, errors = {}, []
    for name, source in sources.items():
        text = source.text
        try:
            for recording in source.recordings:
                if text is None:
                    text = find_transcript(recording)
        except ConebenchError as error:
            errors.append(str(error))
        if text is not None:
            transcripts[name] = " ".join(text.split())
    return transcripts, errors


def describe_transcripts(transcripts: dict[str, str]) -> DataSourceMetadata:
    return DataSourceMetadata(root=None, fingerprint=compute_digest(transcripts), files=len(transcripts))


class _TranscriptFinder:
    """Caches directory listings and `.trans.txt` files for the duration of one search."""

    def __init__(self) -> None:
        self._list_entries = functools.cache(_list_entries)
        self._read_transcript_lists = functools.cache(_read_transcript_lists)
        self._get_text_directories = functools.cache(self._find_text_directories)

    def find(self, recording: Path) -> str | None:
        stem = re.sub(r"(\.wav|_mic\d)$", "", recording.stem.casefold())
        file_names = f"{recording.stem.casefold()}.txt", f"{stem}.txt"
        directory = recording.absolute().parent
        if adjacent_path := self._find_file(directory, file_names):
            return _read_transcript(adjacent_path)
        if stem in (listed_transcripts := self._read_transcript_lists(directory)):
            return listed_transcripts[stem]
        paths_by_text = {
            _read_transcript(path): path
            for text_directory in self._get_text_directories(directory)
            if (path := self._find_file(text_directory, file_names))
        }
        if len(paths_by_text) > 1:
            paths = " and ".join(map(str, paths_by_text.values()))
            raise ConebenchError(f"{paths} give {recording.name} different transcripts.")
        return next(iter(paths_by_text), None)

    def _find_file(self, directory: Path, names: tuple[str, ...]) -> Path | None:
        entries = self._list_entries(directory)
        return next((entries[name] for name in names if name in entries), None)

    def _find_text_directories(self, directory: Path) -> list[Path]:
        return [
            sibling / directory.relative_to(ancestor)
            for ancestor in [directory, *directory.parents][:_MAX_ANCESTOR_COUNT]
            for name, sibling in self._list_entries(ancestor.parent).items()
            if _TEXT_DIRECTORY_PATTERN.search(name)
        ]


def _list_entries(directory: Path) -> dict[str, Path]:
    """By case-folded name. Empty if `directory` cannot be read."""
    is_readable = directory.is_dir() and os.access(directory, os.R_OK)
    return {path.name.casefold(): path for path in sorted(directory.iterdir())} if is_readable else {}


def _read_transcript_lists(directory: Path) -> dict[str, str]:
    """The transcripts in all `.trans.txt` files of `directory`, by case-folded utterance name."""
    paths = (
        path
        for name, path in _list_entries(directory).items()
        if name.endswith(".trans.txt") and not name.startswith(".")
    )
    rows = (line.split(maxsplit=1) for path in paths for line in _read_utf8(path).splitlines())
    return {fields[0].casefold(): "".join(fields[1:]) for fields in rows if fields}


def _read_transcript(path: Path) -> str:
    """Removes the start and end sample indices that some corpora put before the words."""
    return " ".join(re.sub(r"^\s*\d+\s+\d{4,}\s", "", _read_utf8(path)).split())


def _read_utf8(path: Path) -> str:
    if "\0" in (text := read_text(path, "UTF-8")):
        raise ConebenchError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text
