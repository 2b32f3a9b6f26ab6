"""Listing a corpus with the plugin for its layout, and choosing its speakers."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from inspect import Parameter
from pathlib import Path
from typing import Any

from conebench.audio.files import Recording
from conebench.errors import ConebenchError, format_error
from conebench.interfaces import Corpus, Noise, Utterance
from conebench.registry import Registry, RegistryEntry
from conebench.text import escape_control_characters


def get_natural_sort_key(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts `a2` before `a10`, and uses case and leading zeros only to break ties."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def find_speech(
    registry: Registry, root: str, layout: str = "auto", options: Mapping[str, Any] | None = None
) -> list[Utterance]:
    """The utterances under `root`, in the natural order of speaker and name."""
    path, layout, corpus = _create_corpus(registry, "speech", root, layout, options)
    utterances = sorted(
        corpus.speech(path),
        key=lambda utterance: (get_natural_sort_key(utterance.speaker), get_natural_sort_key(utterance.name)),
    )
    _check_listing(
        "speech",
        path,
        layout,
        [(f"{utterance.speaker}/{utterance.name}", [utterance.recording]) for utterance in utterances],
    )
    return utterances


def find_noises(
    registry: Registry, root: str, layout: str = "auto", options: Mapping[str, Any] | None = None
) -> list[Noise]:
    """The noises under `root`, in the natural order of their names."""
    path, layout, corpus = _create_corpus(registry, "noise", root, layout, options)
    noises = sorted(corpus.noises(path), key=lambda noise: get_natural_sort_key(noise.name))
    _check_listing("noise", path, layout, [(noise.name, noise.recordings) for noise in noises])
    return noises


def resolve_layout(registry: Registry, root: str, layout: str) -> str | None:
    """The name of the corpus plugin that reads `root`."""
    return _detect_layout(registry, Path(os.path.expanduser(root))) if layout == "auto" else layout


def choose_speakers(sexes: Mapping[str, str | None], count: int | None, balance: bool) -> list[str]:
    """The first `count` speakers at most, in natural order; with `balance`, as many of each sex.

    With `balance`, speakers of unknown sex are skipped, and a `count` of None means as many as possible.
    """
    speakers = sorted(sexes, key=get_natural_sort_key)
    if count is not None and count < 1:
        raise ConebenchError(f"The number of speakers must be at least 1, not {count}.")
    if not balance:
        return speakers[:count]
    if count is not None and count % 2:
        raise ConebenchError(f"{count} speakers cannot be balanced by sex. Ask for an even number.")
    women, men = ([speaker for speaker in speakers if sexes[speaker] == sex] for sex in "FM")
    max_count_per_sex = min(len(women), len(men))
    count_per_sex = max(max_count_per_sex, 1) if count is None else count // 2
    if count_per_sex > max_count_per_sex:
        message = (
            f"A balanced choice needs {count_per_sex} of each sex, but the corpus has {len(women)} female "
            f"and {len(men)} male speakers."
        )
        if unknown := [speaker for speaker in speakers if sexes[speaker] is None]:
            message += (
                f" The sex is unknown for {len(unknown)} more, such as {unknown[0]}. Give it in a "
                "speakers.csv in the root, or in a manifest's sex column."
            )
        raise ConebenchError(message)
    return sorted(women[:count_per_sex] + men[:count_per_sex], key=get_natural_sort_key)


def _create_corpus(
    registry: Registry, key: str, root: str, layout: str, options: Mapping[str, Any] | None
) -> tuple[Path, str, Corpus]:
    if not str(root).strip():
        raise ConebenchError(f"{key}.root is empty. Give it a folder or a manifest.")
    path = Path(os.path.expanduser(root))
    layout = resolve_layout(registry, root, layout) or layout
    corpus = None if layout == "auto" else registry.find("corpus", layout).create(**options or {})
    # A plugin may accept a root that is not a path, as the synthetic corpus does.
    if not path.exists() and not (corpus and corpus.recognises(path)):
        raise ConebenchError(f"{key}.root does not exist: {path}")
    if corpus is None:
        raise ConebenchError(f"{key}.root is neither a folder nor a CSV or TSV manifest: {path}")
    return path, layout, corpus


def _detect_layout(registry: Registry, path: Path) -> str | None:
    # The user's options apply only to the detected layout, so a plugin with required options is skipped.
    corpora = []
    for _, entry in sorted(registry.get_entries("corpus").items()):
        with _skip_third_party_errors(entry):
            if Parameter.empty not in entry.options.values():
                corpus = entry.create()
                corpora.append((-corpus.priority, entry.name, entry, corpus))
    for _, name, entry, corpus in sorted(corpora):
        with _skip_third_party_errors(entry):
            if corpus.recognises(path):
                return name
    return None


@contextmanager
def _skip_third_party_errors(entry: RegistryEntry) -> Iterator[None]:
    """An error in another package's corpus plugin must not stop a run that did not request it."""
    try:
        yield
    except (Exception, SystemExit) as error:
        message = f"The corpus {entry.name} of {entry.package} failed: {format_error(error)}"
        if entry.is_built_in or entry.version == "file":
            raise ConebenchError(message) from error
        print(escape_control_characters(f"{message}. It is passed over."), file=sys.stderr)


def _check_listing(
    key: str, path: Path, layout: str, items: Iterable[tuple[str, Sequence[Recording]]]
) -> None:
    """Reject an empty listing, and duplicates, which could end up in both training and test data."""
    by_id: dict[str, Sequence[Recording]] = {}
    by_file: dict[str, str] = {}
    duplicates = []
    for name, recordings in items:
        if name in by_id:
            duplicates.append(f"{name} names both {' and '.join(map(str, (*by_id[name], *recordings)))}")
            continue
        by_id[name] = recordings
        for file in map(str, recordings):
            if file in by_file:
                duplicates.append(f"{file} is both {by_file[file]} and {name}")
            by_file[file] = name
    if duplicates:
        raise ConebenchError(
            "\n  ".join([f"The {key} in {path} has {len(duplicates)} duplicates, such as:", *duplicates[:10]])
        )
    if not by_id:
        hint = "" if layout == "folder" else f" If that is the wrong layout, set {key}.layout."
        raise ConebenchError(f"{key}.root holds no audio files of {key}, read as {layout}: {path}.{hint}")
