"""Matching clean, noisy and output files by name.

Names are compared as sequences of whole words, ignoring case and role words such as `clean`. A file matches
the name that covers most of its words, and a tie is an error.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, combinations
from pathlib import Path

from conebench.audio.files import EXTENSIONS, list_audio_files
from conebench.data.sheets import normalize_unicode
from conebench.errors import ConebenchError
from conebench.text import escape_control_characters, format_list

Words = tuple[str, ...]

_ROLE_WORDS = {
    "clean",
    "ref",
    "reference",
    "target",
    "noisy",
    "mix",
    "mixture",
    "enhanced",
    "denoised",
    "copy",
}
# A number keeps its sign and its decimal point, so that `x_-5dB` differs from `x_5dB`.
_WORD = re.compile(r"(?:(?<![^\s_-])-(?=\d))?(?:[^\s_.()-]|(?<=\d)\.(?=\d))+")
_NUMBER = re.compile(r"[-+\d.]+")
_EXTENSION = re.compile(rf"(?<=.)({'|'.join(map(re.escape, EXTENSIONS - {'.08'}))})+$", re.IGNORECASE)
_AMBIGUITY_MESSAGE = "These files can be paired in more than one way, so rename or remove some:"


def strip_audio_extensions(path: str) -> str:
    """The extension `.08` is kept, since it may be the end of a number."""
    return normalize_unicode(_EXTENSION.sub("", path))


def index_audio_files(root: Path) -> dict[str, Path]:
    """The audio files in a directory by relative path without extension, sorted; or one file by its stem."""
    if not root.exists():
        raise ConebenchError(escape_control_characters(f"There is no file or folder {root}."))
    paths_by_name = defaultdict(list)
    for path in list_audio_files(root) if root.is_dir() else [root]:
        directories = path.parts[len(root.parts) : -1]
        paths_by_name[strip_audio_extensions("/".join([*directories, path.stem]))].append(path)
    if not paths_by_name:
        raise ConebenchError(escape_control_characters(f"There are no audio files in {root}."))
    collisions = [_format_all(paths) for paths in paths_by_name.values() if len(paths) > 1]
    _raise_conflicts("These files share a name, so keep one of each:", collisions)
    return {name: paths_by_name[name][0] for name in sorted(paths_by_name)}


def pair_files(names: Collection[str], files: Mapping[str, Path]) -> dict[str, str]:
    """Map each of the `names` that has a matching file to its key in `files`. No file matches two names."""
    pairs = {name: name for name in names if name in files}
    keys_by_name, ambiguities = defaultdict(list), []
    for key, matches in _iter_name_matches(names, files):
        if key in pairs or pairs.keys() >= set(matches):
            continue
        if len(matches) > 1:
            ambiguities.append(f"{files[key]} could go with {_format_all(matches, 'or')}")
        else:
            keys_by_name[matches[0]].append(key)
    for name, keys in keys_by_name.items():
        pairs[name] = keys[0]
        if len(keys) > 1:
            ambiguities.append(f"{name} could go with {_format_all(map(files.get, keys), 'or')}")
    _raise_conflicts(_AMBIGUITY_MESSAGE, ambiguities)
    return {name: pairs[name] for name in names if name in pairs}


def match_references(clean: Mapping[str, Path], noisy: Mapping[str, Path]) -> dict[str, str]:
    """Map each key of `noisy` that has a reference to its key in `clean`.

    Noisy files may share a reference if their names differ in more than role words, for example in the SNR.
    """
    matches_by_name = dict(_iter_name_matches(clean, noisy))
    ambiguities, equivalent_paths = [], defaultdict(list)
    for name, matches in matches_by_name.items():
        if len(matches) > 1:
            ambiguities.append(f"{noisy[name]} could go with {_format_all(map(clean.get, matches), 'or')}")
        equivalent_paths[matches[0], _tokenize_name(name)].append(noisy[name])
    ambiguities += [
        f"{clean[clean_name]} could go with {_format_all(paths, 'or')}"
        for (clean_name, _), paths in equivalent_paths.items()
        if len(paths) > 1
    ]
    _raise_conflicts(_AMBIGUITY_MESSAGE, ambiguities)
    return {name: matches[0] for name, matches in matches_by_name.items()}


def _iter_name_matches(names: Collection[str], queries: Collection[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield each of the `queries` that matches any of the `names`, with all its equally good matches."""
    exact_names = set(names)
    index = _NameIndex(() if exact_names.issuperset(queries) else names)
    for query in queries:
        if matches := [query] if query in exact_names else index.find(query):
            yield query, matches


@dataclass
class _NameMatches:
    """The names that one sequence of words can stand for, by how a program may have shortened them."""

    complete: list[str] = field(default_factory=list)
    by_file_id: list[str] = field(default_factory=list)
    """Only the suffix `fileid_N` of the stem is kept."""
    without_redundant_directories: list[str] = field(default_factory=list)
    """Leading directories that the stem repeats are dropped, as in `spk1/spk1_001`."""
    without_directories: list[str] = field(default_factory=list)
    """Other leading directories are dropped."""


class _NameIndex:
    def __init__(self, names: Iterable[str]) -> None:
        self._matches: dict[Words, _NameMatches] = defaultdict(_NameMatches)
        self._directory_patterns: set[str] = set()
        for name in names:
            *directories, stem = _tokenize_name(name)
            self._matches[_join_words(directories) + stem].complete.append(name)
            for dropped_count in range(1, len(directories) + 1):
                matches = self._matches[_join_words(directories[dropped_count:]) + stem]
                if set(_join_words(directories[:dropped_count])) <= set(stem[:-1]):
                    matches.without_redundant_directories.append(name)
                else:
                    matches.without_directories.append(name)
            if len(stem) > 2 and stem[-2] == "fileid":
                self._matches[_join_words(directories) + stem[-2:]].by_file_id.append(name)
            self._directory_patterns.update(map(_strip_digits, _join_words(directories)))

    def find(self, query: str) -> list[str]:
        """The names that occur in `query`, except those whose words are a strict subset of another's."""
        spans = [(indices, names) for indices, names in self._iter_spans(query) if names]
        maximal = [names for indices, names in spans if not any(indices < other for other, _ in spans)]
        return sorted({name for names in maximal for name in names})

    def _iter_spans(self, query: str) -> Iterator[tuple[set[int], list[str]]]:
        """For each indexed span of directories and stem words in `query`, yield its indices and its names.

        Directories have negative indices, and the words of the stem have the others.
        """
        *directories, stem = _tokenize_name(query)
        for top, bottom in [(0, 0), *combinations(range(len(directories) + 1), 2)]:
            used_words = _join_words(directories[top:bottom])
            unused_words = _join_words(directories[:top] + directories[bottom:])
            for start, end in combinations(range(len(stem) + 1), 2):
                if matches := self._matches.get(used_words + stem[start:end]):
                    indices = {*range(-bottom, -top), *range(start, end)}
                    yield indices, self._filter_matches(matches, unused_words, stem, start, end)

    def _filter_matches(
        self, matches: _NameMatches, unused_directory_words: Words, stem: Words, start: int, end: int
    ) -> list[str]:
        """The `matches` of `stem[start:end]` that the query's remaining words do not rule out."""
        before, after = stem[:start], stem[end:]
        # An adjacent number identifies another recording: `utt_1_2` is not `utt_1`.
        adjacent_words = after[:1] + before[-1:] if stem[start][:1].isdigit() else after[:1]
        if any(map(_NUMBER.fullmatch, adjacent_words)):
            return []
        if matches.complete:
            return matches.complete
        if matches.by_file_id and (not before or "".join(before).isalpha()):
            return matches.by_file_id
        # `spk2_001` must not match `spk1/001` with its directory dropped.
        if self._directory_patterns.intersection(map(_strip_digits, unused_directory_words + before + after)):
            return []
        if unused_directory_words:
            return matches.without_redundant_directories
        return matches.without_redundant_directories + matches.without_directories


def _tokenize_name(name: str) -> tuple[Words, ...]:
    """The words of each directory, then those of the stem."""
    parts = (
        tuple(word for word in _WORD.findall(part) if word not in _ROLE_WORDS)
        for part in name.casefold().split("/")
    )
    return tuple(filter(None, parts)) or (("",),)


def _join_words(parts: Iterable[Words]) -> Words:
    return tuple(chain.from_iterable(parts))


def _strip_digits(word: str) -> str:
    """`spk1` and `spk2` both give `spk`. A number is returned unchanged."""
    return re.sub(r"[-+\d.]", "", word) or word


def _format_all(items: Iterable[object], conjunction: str = "and") -> str:
    names = list(map(str, items))
    return format_list(names, len(names), conjunction)


def _raise_conflicts(summary: str, conflicts: list[str]) -> None:
    if conflicts:
        raise ConebenchError("\n  ".join([summary, *map(escape_control_characters, conflicts)]))
