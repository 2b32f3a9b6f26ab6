"""Splitting a speech corpus and a noise corpus into training, adaptation and test audio.

All of that audio is decoded and validated before any system runs.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from conebench.audio.formats import Header
from conebench.data.clips import Clip, inspect_clips
from conebench.data.config import DataConfig, NoiseConfig, SpeechConfig
from conebench.data.corpus import choose_speakers, find_noises, find_speech
from conebench.data.names import format_matches, match_names, merge_groups, normalize_name
from conebench.data.noises import NoiseSplit, decode_noises
from conebench.data.rooms import Room, describe_rooms, load_rooms
from conebench.data.sources import Source, describe_recording, read_headers
from conebench.data.validation import check_trial_count, raise_input_errors
from conebench.engine.scheduler import Scheduler
from conebench.errors import ConebenchError, format_suggestion
from conebench.fingerprint import compute_digest
from conebench.interfaces import Utterance
from conebench.provenance import DataSourceMetadata, NoiseMetadata, SpeakerMetadata
from conebench.registry import Registry
from conebench.text import format_list

MAX_NOISE_HOURS = 50
"""Noises are decoded whole into the cache: 230 MB an hour at 16 kHz."""
MAX_FIT_HOURS = 20
"""A fit holds all its training speech in memory."""
_MAX_LISTED_SPEAKER_COUNT = 10


@dataclass(frozen=True, eq=False)
class Speaker:
    """Each mapping is by utterance name."""

    name: str
    sex: str | None
    train: dict[str, Clip]
    adapt: dict[str, Clip]
    test: dict[str, Clip]
    transcripts: dict[str, str | None]
    """The transcripts of the test utterances, as the corpus plugin returned them."""

    @property
    def clips(self) -> dict[str, Clip]:
        return self.train | self.adapt | self.test


@dataclass(frozen=True)
class Splits:
    speakers: list[Speaker]
    background: list[Speaker]
    """The speakers of `speech.background`, which are used only for training."""
    noises: list[NoiseSplit]
    test_noises: list[NoiseSplit]
    rooms: list[Room]
    rate: int
    background_matches: dict[str, list[str]]
    """By test speaker, the speakers that were removed from `background` because their names match."""
    notes: list[str]

    @property
    def test_clips(self) -> list[Clip]:
        return [clip for speaker in self.speakers for clip in speaker.test.values()]


@dataclass(frozen=True)
class _SpeakerPartition:
    """A `Speaker` before its audio is decoded."""

    name: str
    sex: str | None
    train: list[Utterance]
    adapt: list[Utterance] = field(default_factory=list)
    test: list[Utterance] = field(default_factory=list)

    @property
    def utterances(self) -> list[Utterance]:
        return self.train + self.adapt + self.test


@dataclass(frozen=True)
class _NoiseListing:
    sources: dict[str, tuple[Source, ...]]
    """By noise name."""
    groups: dict[str, str]
    """By noise name."""
    synonyms: list[list[str]]


def split_corpora(
    scheduler: Scheduler,
    config: DataConfig,
    registry: Registry,
    rate: int,
    learned: Collection[str],
    test_speakers: Collection[str] = (),
) -> Splits:
    """`learned` lists the kinds of data that the systems learn from; see `BaseSystem.learns`.

    For a paired set, the corpora are used only for training, and `test_speakers` are the set's speakers.
    """
    speech_config = config.speech
    if config.is_paired:
        speech_config = speech_config.model_copy(update={"adapt_utterances": 0, "test_utterances": 0})
    speech = _list_speakers(registry, speech_config)
    background, background_matches = _list_background(registry, speech_config, test_speakers or speech)
    noise = _list_noises(registry, config.noise)
    test_noise_names = config.noise.test or list(noise.sources)
    check_trial_count(
        len(speech) * speech_config.test_utterances * len(test_noise_names) * len(config.snr_db)
    )
    requires_training = "speech" in learned and not config.is_paired
    partitions = _partition_speakers(speech, speech_config, requires_training)

    # Headers are cheap to read, so they are checked first, for unused utterances too.
    utterances = [utterance for group in speech.values() for utterance in group]
    utterances += [utterance for partition in background for utterance in partition.train]
    noise_headers, speech_headers = _read_corpus_headers(scheduler, noise, utterances)
    if "fit" in learned:
        _check_training_hours(partitions + background, speech_headers)
    _check_noise_hours(config.noise, noise_headers)

    speakers, speech_errors = _load_speakers(scheduler, partitions + background, rate)
    noises, noise_errors = _load_noises(scheduler, noise, noise_headers, rate, config.noise.train_share)
    rooms, room_errors = load_rooms(scheduler, config, rate)
    raise_input_errors(speech_errors + noise_errors + room_errors)
    if "speech" in learned:
        _check_training_sound(speakers)
    return Splits(
        speakers=speakers[: len(partitions)],
        background=speakers[len(partitions) :],
        noises=noises,
        test_noises=[noise_split for noise_split in noises if noise_split.name in test_noise_names],
        rooms=rooms,
        rate=rate,
        background_matches=background_matches,
        notes=_build_notes(noise.synonyms, background_matches),
    )


def describe_corpora(splits: Splits, config: DataConfig) -> dict[str, DataSourceMetadata]:
    """The data sources `rooms`, if there are any, `speech` and `noise`."""
    data_sources = {"rooms": describe_rooms(splits.rooms, config.rooms.root)} if splits.rooms else {}
    return data_sources | {
        "speech": _describe_speech(splits, config.speech.root),
        "noise": _describe_noises(splits.noises, config.noise.root),
    }


def _describe_speech(splits: Splits, root: str | None) -> DataSourceMetadata:
    speakers = {
        speaker.name: SpeakerMetadata(
            sex=speaker.sex,
            train=tuple(speaker.train),
            adapt=tuple(speaker.adapt),
            test=tuple(speaker.test),
            fingerprint=compute_digest([clip.digest for clip in speaker.clips.values()]),
        )
        for speaker in splits.speakers
    }
    digests = [
        (speaker.name, name, clip.digest)
        for speaker in splits.speakers + splits.background
        for name, clip in speaker.clips.items()
    ]
    return DataSourceMetadata(root=root, fingerprint=compute_digest(digests), speakers=speakers)


def _describe_noises(noises: Sequence[NoiseSplit], root: str | None) -> DataSourceMetadata:
    return DataSourceMetadata(
        root=root,
        fingerprint=compute_digest([(noise.name, noise.digest) for noise in noises]),
        noises={
            noise.name: NoiseMetadata(
                source_rates=noise.source_rates, group=noise.group, fingerprint=noise.digest
            )
            for noise in noises
        },
    )


def _list_speakers(registry: Registry, config: SpeechConfig) -> dict[str, list[Utterance]]:
    """The utterances of each speaker that `max_speakers` and `balance_sexes` select."""
    speech = _group_by_speaker(find_speech(registry, str(config.root), config.layout, config.options))
    sexes = {name: utterances[0].sex for name, utterances in speech.items()}
    return {name: speech[name] for name in choose_speakers(sexes, config.max_speakers, config.balance_sexes)}


def _list_background(
    registry: Registry, config: SpeechConfig, test_speakers: Collection[str]
) -> tuple[list[_SpeakerPartition], dict[str, list[str]]]:
    """Return the background speakers that match no test speaker, and the matches of each test speaker."""
    speech = _group_by_speaker(find_speech(registry, config.background)) if config.background else {}
    shared_names = {name.casefold() for name in test_speakers} & {name.casefold() for name in speech}
    if shared_names:
        raise ConebenchError(
            "speech.background holds the test speakers "
            f"{format_list(sorted(shared_names), _MAX_LISTED_SPEAKER_COUNT)}. "
            "Remove them from it, or move them to speech.root."
        )
    matches = {label: names for label, names in match_names(test_speakers, speech).items() if names}
    matched_names = {name for names in matches.values() for name in names}
    partitions = [
        _SpeakerPartition(name, sex=None, train=utterances[: config.train_utterances])
        for name, utterances in speech.items()
        if name not in matched_names
    ]
    return partitions, matches


def _group_by_speaker(utterances: Iterable[Utterance]) -> dict[str, list[Utterance]]:
    """Utterances that are not testable are sorted first, so that they go to the training part."""
    groups = defaultdict(list)
    for utterance in utterances:
        groups[utterance.speaker].append(utterance)
    return {name: sorted(group, key=lambda utterance: utterance.testable) for name, group in groups.items()}


def _list_noises(registry: Registry, config: NoiseConfig) -> _NoiseListing:
    noises = find_noises(registry, str(config.root), config.layout, config.options)
    names = [noise.name for noise in noises]
    _validate_noise_names(config, names)
    synonyms = _find_synonyms(names)
    sources = {noise.name: tuple(map(describe_recording, noise.recordings)) for noise in noises}
    return _NoiseListing(sources, merge_groups(names, [*config.groups, *synonyms]), synonyms)


def _validate_noise_names(config: NoiseConfig, names: list[str]) -> None:
    grouped_names = [name for group in config.groups for name in group]
    for name in [*(config.test or ()), *grouped_names]:
        if name not in names:
            key = "noise.groups" if name in grouped_names else "noise.test"
            raise ConebenchError(
                f"{key} names {name}, which is not in {config.root}. {format_suggestion(name, names)}"
            )
        if grouped_names.count(name) > 1:
            raise ConebenchError(f"noise.groups lists {name} twice.")


def _find_synonyms(names: list[str]) -> list[list[str]]:
    """Groups of names with equal normal forms. Within one corpus, `rain` and `train` are distinct."""
    names_by_key = defaultdict(list)
    for name in names:
        names_by_key[normalize_name(name)].append(name)
    return [group for group in names_by_key.values() if len(group) > 1]


def _partition_speakers(
    speech: Mapping[str, list[Utterance]], config: SpeechConfig, requires_training: bool
) -> list[_SpeakerPartition]:
    """Unless `requires_training`, a speaker needs only enough utterances for the test part."""
    train_count, test_count = config.train_utterances, config.test_utterances
    default_start = train_count + config.adapt_utterances
    partitions = []
    for name, utterances in speech.items():
        # If the speaker has enough utterances, the same ones are tested with and without training.
        test_start = default_start
        if not requires_training:
            test_start = max(0, min(default_start, len(utterances) - test_count))
        partitions.append(
            _SpeakerPartition(
                name,
                utterances[0].sex,
                train=utterances[: min(train_count, test_start)],
                adapt=utterances[train_count:test_start],
                test=[utterance for utterance in utterances[test_start:] if utterance.testable][:test_count],
            )
        )
    _check_utterance_counts(partitions, config, requires_training)
    return partitions


def _check_utterance_counts(
    partitions: Sequence[_SpeakerPartition], config: SpeechConfig, requires_training: bool
) -> None:
    shortfalls = [
        f"{partition.name} has {len(partition.utterances)}"
        for partition in partitions
        if len(partition.test) < config.test_utterances
    ]
    if not shortfalls:
        return
    counts = {"test": config.test_utterances}
    if requires_training:
        counts = {"train": config.train_utterances, "adapt": config.adapt_utterances} | counts
    settings = ", ".join(f"speech.{part}_utterances={count}" for part, count in counts.items())
    raise ConebenchError(
        f"Too few utterances: each speaker needs {sum(counts.values())} ({settings}), but "
        f"{format_list(shortfalls, _MAX_LISTED_SPEAKER_COUNT)}. "
        "Sentences that every speaker reads are never tested."
    )


def _read_corpus_headers(
    scheduler: Scheduler, noise: _NoiseListing, utterances: Sequence[Utterance]
) -> tuple[dict[str, list[Header]], dict[int, Header]]:
    """Return the headers by noise name, and by `id` of the utterance, which may not be hashable."""
    noise_sources = [source for sources in noise.sources.values() for source in sources]
    speech_sources = [describe_recording(utterance.recording) for utterance in utterances]
    headers = iter(read_headers(scheduler, noise_sources + speech_sources))
    noise_headers = {name: [next(headers) for _ in sources] for name, sources in noise.sources.items()}
    return noise_headers, {id(utterance): next(headers) for utterance in utterances}


def _check_training_hours(partitions: Sequence[_SpeakerPartition], headers: Mapping[int, Header]) -> None:
    hours = _sum_hours(headers[id(utterance)] for partition in partitions for utterance in partition.train)
    if hours > MAX_FIT_HOURS:
        raise ConebenchError(
            f"A fit may learn from {MAX_FIT_HOURS} hours of speech, but the training utterances last "
            f"{hours:.1f} hours. Lower speech.train_utterances."
        )


def _check_noise_hours(config: NoiseConfig, headers: Mapping[str, list[Header]]) -> None:
    if sum(map(_sum_hours, headers.values())) > MAX_NOISE_HOURS:
        raise ConebenchError(f"{config.root} holds more than {MAX_NOISE_HOURS} hours of noise, the limit.")


def _sum_hours(headers: Iterable[Header]) -> float:
    return sum(header.frames / header.rate / 3600 for header in headers)


def _load_speakers(
    scheduler: Scheduler, partitions: Sequence[_SpeakerPartition], rate: int
) -> tuple[list[Speaker], list[str]]:
    """Return a speaker for each partition, and the input errors."""
    requests = [
        (describe_recording(utterance.recording), rate)
        for partition in partitions
        for utterance in partition.utterances
    ]
    clips, read_errors = inspect_clips(scheduler, requests)
    remaining_clips = iter(clips)
    speakers = []
    for partition in partitions:
        train, adapt, test = (
            {utterance.name: clip for utterance in part if (clip := next(remaining_clips))}
            for part in (partition.train, partition.adapt, partition.test)
        )
        transcripts = {utterance.name: utterance.transcript for utterance in partition.test}
        speakers.append(Speaker(partition.name, partition.sex, train, adapt, test, transcripts))
    return speakers, read_errors + [f"{clip.source}: {clip.error}" for clip in clips if clip and clip.error]


def _load_noises(
    scheduler: Scheduler,
    listing: _NoiseListing,
    headers: Mapping[str, list[Header]],
    rate: int,
    train_share: float,
) -> tuple[list[NoiseSplit], list[str]]:
    """Return the noises that can be used, and the input errors."""
    audio_by_name, errors = decode_noises(scheduler, listing.sources, rate, train_share)
    noises = [
        NoiseSplit(
            name,
            group=listing.groups[name],
            sources=listing.sources[name],
            source_rates=tuple(sorted({header.rate for header in headers[name]})),
            audio=audio,
        )
        for name, audio in audio_by_name.items()
    ]
    return noises, errors


def _check_training_sound(speakers: Iterable[Speaker]) -> None:
    for speaker in speakers:
        if all(clip.is_silent for clip in speaker.train.values()):
            raise ConebenchError(
                f"The {len(speaker.train)} training utterances of {speaker.name} hold no sound."
            )


def _build_notes(synonyms: list[list[str]], background_matches: Mapping[str, list[str]]) -> list[str]:
    notes = [
        f"The noises {format_list(names)} have equivalent names, so they are held out together."
        for names in synonyms
    ]
    if background_matches:
        notes.append(
            "The speakers of speech.background in parentheses match a test speaker by name, so they are held "
            f"out of all training: {format_matches(background_matches)}."
        )
    return notes
