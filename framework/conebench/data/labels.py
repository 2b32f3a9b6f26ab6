"""The labels of a paired test set, from a table with a row for each file."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from conebench.columns import RESERVED_COLUMNS
from conebench.data.pairing import strip_audio_extensions
from conebench.data.sheets import TableLines, normalize_heading, normalize_unicode, read_table, read_text
from conebench.errors import ConebenchError
from conebench.text import escape_control_characters, escape_csv_formula, format_list

Labels = dict[str, str | float | None]

TRANSCRIPT_KEY = "transcript"
"""The key under which `read_labels` returns a transcript. Results are not grouped by it."""
_FILE_HEADING = re.compile(
    r"(noisy|clean|audio|wav|mix|mixture|utt|utterance|file|reference)?(file)?(name|path|id)?(?<=.)"
)
_STANDARD_KEYS = {
    **dict.fromkeys(("text", "transcript", "transcription", "sentence"), TRANSCRIPT_KEY),
    **dict.fromkeys(("speaker", "speakerid", "speakername", "spk", "spkid", "talker"), "speaker"),
    **dict.fromkeys(("noise", "noisetype", "noisename"), "noise"),
    **dict.fromkeys(("snr", "snrdb", "snrindb", "inputsnr"), "snr_db"),
}
_LOG_LINE = re.compile(r"\s*(([^\s_]+)_\S+)\s+(\S+)\s+([-+]?\d\S*)\s*")


def read_labels(path: Path, *name_maps: Mapping[str, str]) -> tuple[dict[str, Labels], list[str]]:
    """Return the labels of every trial, and the input errors.

    Each of the `name_maps` maps the file names that a row may use to trial names.
    """
    header, lines = read_table(path, _is_header) or _read_headerless_log(path)
    file_column, matches = _find_file_column(header, lines, _TrialLookup(name_maps))
    keys = _build_label_keys(path, header, file_column)

    labels: dict[str, Labels] = {}
    errors = []
    for (location, cells), trials in zip(lines, matches, strict=True):
        row: Labels = {key: _decode_cell(cells[column]) or None for column, key in keys.items()}
        if snr := row.get("snr_db"):
            try:
                row["snr_db"] = _parse_snr(str(snr))
            except ValueError:
                errors.append(f"{location} gives the SNR {snr!r}, which is not a number.")
                row["snr_db"] = None
        if len(trials) != 1:
            problem = f"could be {format_list(trials, conjunction='or')}" if trials else "matches no file"
            errors.append(f"{location} names {cells[file_column]!r}, which {problem}.")
        elif labels.setdefault(trials[0], row) != row:
            errors.append(f"{location} disagrees with an earlier row for {trials[0]}.")
    all_trials = dict.fromkeys(trial for name_map in name_maps for trial in name_map.values())
    errors += [f"{path} has no row for {trial}." for trial in all_trials if trial not in labels]
    return (
        {trial: labels.get(trial, dict.fromkeys(keys.values())) for trial in all_trials},
        list(map(escape_control_characters, errors)),
    )


class _TrialLookup:
    """Finds trials by a file path that has more or fewer parent directories than their names."""

    def __init__(self, name_maps: Sequence[Mapping[str, str]]) -> None:
        self._name_indexes: list[dict[str, list[str]]] = []
        """In order of precedence: for each name map, an exact index and a case-folded one."""
        self._trials_by_suffix: dict[str, dict[str, None]] = defaultdict(dict)
        for name_map in name_maps:
            folded_index = defaultdict(list)
            for name, trial in name_map.items():
                folded_index[name.casefold().strip()].append(trial)
                for suffix in _list_path_suffixes(name.casefold())[1:]:
                    self._trials_by_suffix[suffix][trial] = None
            self._name_indexes += [{name: [trial] for name, trial in name_map.items()}, folded_index]

    def find(self, cell: str) -> list[str]:
        name = strip_audio_extensions(cell)
        posix_name = name.replace("\\", "/")
        for suffix in [name, *_list_path_suffixes(posix_name.removesuffix(".08"))]:
            for index in self._name_indexes:
                if trials := index.get(suffix) or index.get(suffix.casefold()):
                    return trials
            if suffix.casefold() in self._trials_by_suffix and suffix == posix_name.removeprefix("./"):
                return list(self._trials_by_suffix[suffix.casefold()])
        return []


def _list_path_suffixes(name: str) -> list[str]:
    """For `a/b/c`, these are `a/b/c`, `b/c` and `c`."""
    return [name.split("/", count)[-1] for count in range(name.count("/") + 1)]


def _is_header(cells: list[str]) -> bool:
    return sum(map(bool, cells)) > 1 and any(map(_is_file_heading, cells))


def _is_file_heading(cell: str) -> bool:
    return _FILE_HEADING.fullmatch(normalize_heading(cell)) is not None


def _read_headerless_log(path: Path) -> tuple[list[str], TableLines]:
    """Lines of file, noise and SNR. The speaker is the file name up to the first underscore."""
    lines = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if match := _LOG_LINE.fullmatch(line):
            lines.append((f"Line {number} of {path}", list(match.groups())))
        elif line.strip():
            raise ConebenchError(
                f"{path} needs a header row with a column named file, and one for each label. Without one, "
                f"each line must be like 'p232_001 bus 17.5', and line {number} is not."
            )
    return ["file", "speaker", "noise", "snr_db"], lines


def _find_file_column(
    header: list[str], lines: TableLines, lookup: _TrialLookup
) -> tuple[int, list[list[str]]]:
    """Return the index of the column that identifies the most trials, and each line's matching trials."""
    matches = {
        column: [lookup.find(_decode_cell(cells[column])) for _, cells in lines]
        for column, heading in enumerate(header)
        if _is_file_heading(heading)
    }

    def rank_column(column: int) -> tuple[int, bool]:
        unique_count = sum(len(trials) == 1 for trials in matches[column])
        return unique_count, "file" in normalize_heading(header[column])

    file_column = max(matches, key=rank_column)
    return file_column, matches[file_column]


def _build_label_keys(path: Path, header: list[str], file_column: int) -> dict[int, str]:
    """The name of the label in each column, by column index."""
    keys = {
        column: _get_label_key(heading, header)
        for column, heading in enumerate(header)
        if heading and column != file_column
    }
    if duplicates := sorted(key for key, count in Counter(keys.values()).items() if count > 1):
        raise ConebenchError(
            escape_control_characters(f"{path} has more than one column for {format_list(duplicates)}.")
        )
    return keys


def _get_label_key(heading: str, header: list[str]) -> str:
    name = _decode_cell(heading)
    standard_key = _STANDARD_KEYS.get(normalize_heading(name))
    if standard_key and standard_key not in header:
        return standard_key
    is_reserved = name.casefold() in RESERVED_COLUMNS and name != TRANSCRIPT_KEY
    return f"{name}_label" if is_reserved else name


def _decode_cell(cell: str) -> str:
    """The inverse of `escape_csv_formula`."""
    return normalize_unicode(cell[1:] if escape_csv_formula(cell[1:]) == cell else cell)


def _parse_snr(text: str) -> float | None:
    text = text.casefold().removesuffix("db").strip().replace("\N{MINUS SIGN}", "-").replace(",", ".")
    if text in ("-", "na", "n/a", "#n/a", "nan", "null", "none"):
        return None
    return math.inf if text in ("clean", "∞") else float(text.replace("_", " "))
