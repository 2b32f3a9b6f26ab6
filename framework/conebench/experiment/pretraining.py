"""Compares the training data that an enhancer declares in `trained_on` with the test speakers."""

import re
from collections import defaultdict

from conebench.data.names import match_names
from conebench.data.testset import TestSet
from conebench.errors import ConebenchError
from conebench.plugin import Plugin
from conebench.registry import Registry
from conebench.text import format_count


def describe_pretraining(enhancer: Plugin) -> str | None:
    """The record's `trained_on`, such as "dns3, vctk (28 speakers)". None if nothing is declared."""
    descriptions = [
        corpus if speakers is None else f"{corpus} ({format_count(len(speakers), 'speaker')})"
        for corpus, speakers in _parse_trained_on(enhancer).items()
    ]
    return ", ".join(descriptions) or None


def find_pretraining_speakers(
    enhancer: Plugin, test_set: TestSet, registry: Registry
) -> dict[str, list[str]]:
    """The test speakers that `enhancer` was trained on, for each corpus that has any."""
    trained_on = _parse_trained_on(enhancer)
    if not trained_on:
        return {}
    test_speakers = _group_test_speakers(test_set, registry)
    overlaps = {}
    for corpus, speakers in trained_on.items():
        matches = match_names(test_speakers[corpus], test_speakers[corpus] if speakers is None else speakers)
        if matched_speakers := sorted(name for name in matches if matches[name]):
            overlaps[corpus] = matched_speakers
    return overlaps


def _parse_trained_on(enhancer: Plugin) -> dict[str, set[str] | None]:
    """The speakers by corpus, all in lower case. None means all speakers of the corpus."""
    trained_on = getattr(enhancer.driver_instance, "trained_on", None) or {}
    if not isinstance(trained_on, dict) or any(
        isinstance(speakers, str) and speakers != "all" for speakers in trained_on.values()
    ):
        raise ConebenchError(
            f"The {enhancer.label} must declare trained_on as a dict from a corpus's name to a list of its "
            f'speakers, or to "all". Got trained_on={trained_on!r}.'
        )
    return {
        str(corpus).casefold(): None if speakers == "all" else {str(name).casefold() for name in speakers}
        for corpus, speakers in trained_on.items()
    }


def _group_test_speakers(test_set: TestSet, registry: Registry) -> dict[str, set[str]]:
    """By corpus, which is identified by the plugin that read it or by the pattern of its utterance names."""
    speakers: dict[str, set[str]] = defaultdict(set)
    if test_set.speech_layout:
        speakers[test_set.speech_layout] = {trial.labels["speaker"].casefold() for trial in test_set.trials}
    names = {trial.labels["utterance"] for trial in test_set.trials}
    for corpus, entry in registry.get_entries("corpus").items():
        if pattern := getattr(entry.factory, "speaker_in_name", None):
            speakers[corpus] |= {match[1].casefold() for name in names if (match := re.search(pattern, name))}
        for alias in getattr(entry.factory, "aliases", ()):
            speakers[alias] = speakers[corpus]
    return speakers
