"""Helpers that the layouts share, for listing files and building utterances."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

from conebench.audio.files import (
    EXTENSIONS,
    Recording,
    iter_audio_files,
    list_audio_files,
    open_recording,
    read_valid_headers,
)
from conebench.data.sheets import Sex, normalize_unicode, parse_sexes, read_sheet
from conebench.interfaces import Noise, Utterance

_SAMPLED_FILE_COUNT = 40
"""Layout detection looks at only this many files, so that it is fast in a large corpus."""
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SpeechLayout:
    """A published speech corpus, detected by a `pattern` that most of its file paths match."""

    pattern: ClassVar[re.Pattern[str]]
    priority = 10

    def recognises(self, root: Path) -> bool:
        return compute_match_fraction(self.pattern, root) > 0.5

    def noises(self, root: Path) -> list[Noise]:
        return []


def get_stem(path: Path) -> str:
    """The name without its audio extensions, of which a converted file may have two."""
    name, inner = os.path.splitext(path.stem)
    # An inner .08 is more likely a date or a level than Aurora-2's extension.
    return normalize_unicode(name if inner.lower() in EXTENSIONS and inner != ".08" else path.stem)


def list_original_files(root: Path) -> list[Path]:
    """The audio files, without converted copies such as `SA1.WAV.wav` beside `SA1.WAV`."""
    files = list_audio_files(root)
    known = {str(path).casefold() for path in files}
    return [path for path in files if os.path.splitext(path)[0].casefold() not in known]


def select_best_copies(copies: list[Recording], rank: Callable[[Recording, int], Any]) -> list[Recording]:
    """The copies that rank highest, given their rates. A tie is rejected later as a duplicate."""
    if len(copies) == 1:
        return copies
    ranks = [
        rank(recording, header.rate)
        for recording, header in zip(copies, read_valid_headers(copies), strict=True)
    ]
    return [
        recording
        for recording, recording_rank in zip(copies, ranks, strict=True)
        if recording_rank == max(ranks)
    ]


def match_path(pattern: re.Pattern[str], path: Path) -> re.Match[str] | None:
    """Search the whole path, since a root may lie anywhere inside a corpus."""
    return pattern.search(os.path.abspath(path))


def list_matching_files(pattern: re.Pattern[str], root: Path) -> list[tuple[Path, re.Match[str]]]:
    """The audio files whose paths match `pattern`. A warning counts the others."""
    files = [(path, match_path(pattern, path)) for path in list_original_files(root)]
    if unmatched_paths := [str(path) for path, match in files if not match]:
        _log.warning(
            "Left out %d audio files that do not fit the layout, such as %r.",
            len(unmatched_paths),
            unmatched_paths[0],
        )
    return [(path, match) for path, match in files if match]


def compute_match_fraction(pattern: re.Pattern[str], root: Path) -> float:
    """The fraction of the first audio files under `root` whose paths match `pattern`."""
    files = list(islice(iter_audio_files(root), _SAMPLED_FILE_COUNT)) if root.is_dir() else []
    return sum(match_path(pattern, path) is not None for path in files) / max(len(files), 1)


def read_speaker_sexes(root: Path) -> dict[str, Sex]:
    """The sexes in the root's `speakers.csv`, if it has one."""
    path = root / "speakers.csv"
    return parse_sexes(read_sheet(path, "speaker")) if path.is_file() else {}


def parse_metadata_sexes(metadata_paths: Iterable[Path], row_pattern: str) -> dict[str, Sex]:
    """Missing `metadata_paths` are skipped. `row_pattern` captures a speaker, and F or M."""
    texts = (path.read_text(encoding="latin-1") for path in metadata_paths if path.is_file())
    return dict(pair for text in texts for pair in re.findall(row_pattern, text, re.MULTILINE))


def build_utterances(files: Iterable[tuple[str, Path]], sexes: Mapping[str, Sex]) -> list[Utterance]:
    """Name each (speaker, path) by its stem, prefixed with directories if the speaker has duplicates."""
    paths_by_name = defaultdict(list)
    for speaker, path in files:
        paths_by_name[normalize_unicode(speaker), get_stem(path)].append(path)
    utterances = []
    for (speaker, name), paths in paths_by_name.items():
        directories = [os.path.abspath(path.parent) for path in paths] if len(paths) > 1 else []
        common = os.path.commonpath(directories) if directories else ""
        for path in paths:
            unique_name = Path(os.path.relpath(path.parent, common), name).as_posix() if common else name
            utterances.append(
                Utterance(speaker, normalize_unicode(unique_name), open_recording(path), sexes.get(speaker))
            )
    return utterances
