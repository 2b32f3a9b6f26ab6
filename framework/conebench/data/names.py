"""Matching the names of speakers, noises and rooms between sources that spell them differently."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from conebench.text import format_list

MIN_WORD_LENGTH = 3
"""A shorter word is the suffix of too many unrelated names."""
_GENERIC_PREFIX = re.compile(r"^(?:p|s|n|id|spk|spkr|speaker|talker|room)(?=\d)")


def normalize_name(name: str) -> str:
    """Remove case, separators, leading zeros, the word "noise" and a generic prefix such as `spk` or `p`."""
    text = unicodedata.normalize("NFKC", name).casefold()
    # The separator between two numbers is significant: `1-23` is not `12-3`.
    tokens = re.split(r"(?<!\d)[\s_.,()-]+|[\s_.,()-]+(?!\d)", text.replace("noise", " "))
    stripped = re.sub(r"(?<!\d)0+(?=\d)", "", re.sub(r"[\s_.,()-]+", "_", "".join(tokens)))
    return _GENERIC_PREFIX.sub("", stripped) or text


def match_names(labels: Iterable[str], names: Iterable[str]) -> dict[str, list[str]]:
    """For each label, the names that equal it after `normalize_name`, apart from a letter prefix on one side.

    `1` matches both `F1` and `M1`, which do not match each other.
    """
    names_by_key, names_by_suffix = defaultdict(set), defaultdict(set)
    for name in names:
        names_by_key[key := normalize_name(name)].add(name)
        for suffix in _list_suffixes(key):
            names_by_suffix[suffix].add(name)
    matches = {}
    for label in dict.fromkeys(labels):
        key = normalize_name(label)
        unprefixed = (names_by_key[suffix] for suffix in _list_suffixes(key))
        matches[label] = sorted(names_by_key[key].union(names_by_suffix[key], *unprefixed))
    return matches


def merge_groups(names: Iterable[str], groups: Iterable[Collection[str]]) -> dict[str, str]:
    """Map each name to the smallest name in its group, after merging the groups that overlap."""
    members = {name: {name} for name in names}
    for group in groups:
        merged = {member for name in group for member in members[name]}
        members |= dict.fromkeys(merged, merged)
    return {name: min(group) for name, group in members.items()}


def format_matches(matches: Mapping[str, list[str]]) -> str:
    """For example, "61 (p61) and 1 (F1, M1)"."""
    return format_list([f"{label} ({', '.join(names)})" for label, names in matches.items()], 10)


def _list_suffixes(key: str) -> list[str]:
    """What remains of `key` after removing each possible letter prefix."""
    suffixes = (key[index:] for index in range(1, len(key)) if key[:index].isalpha())
    return [suffix for suffix in suffixes if suffix[0].isdigit() or len(suffix) >= MIN_WORD_LENGTH]
