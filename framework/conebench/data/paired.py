"""A paired test set: trials that are read from directories of clean and noisy files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from conebench.audio.files import open_recording
from conebench.data.channels import (
    ChannelPolicy,
    ChannelSetting,
    count_channels,
    find_multichannel_role,
    split_trials_by_channel,
)
from conebench.data.clips import Clip, build_upsampling_notes, describe_clips, inspect_files
from conebench.data.labels import TRANSCRIPT_KEY, Labels, read_labels
from conebench.data.pairing import index_audio_files, match_references, pair_files
from conebench.data.sources import describe_recording, read_headers
from conebench.data.testset import TestSet
from conebench.data.transcripts import TranscriptSource
from conebench.data.trial import Trial
from conebench.data.validation import check_trial_count
from conebench.engine.scheduler import Scheduler
from conebench.errors import ConebenchError
from conebench.fingerprint import compute_digest, derive_seed
from conebench.provenance import DataSourceMetadata


@dataclass(frozen=True)
class _MatchedFiles:
    clean: dict[str, Path]
    noisy: dict[str, Path]
    trial_paths: dict[str, list[Path]]
    """By trial name, the files that the trial is named after."""
    clean_names: dict[str, str]
    """By trial name, the key of its reference in `clean`; or its own name if there are no references."""
    errors: list[str]


@dataclass(frozen=True)
class _LabelTable:
    """Both mappings are by trial name."""

    labels: dict[str, Labels] = field(default_factory=dict)
    transcripts: dict[str, str] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _InspectedAudio:
    clean: dict[str, Clip]
    noisy: dict[str, Clip]
    rates: dict[str, int]
    """By trial name. A trial is left out if the file that sets its rate cannot be read."""
    errors: list[str]


def load_paired_set(
    scheduler: Scheduler,
    clean: Path | None,
    noisy: Path | None,
    labels: Path | None = None,
    rate: int | None = None,
    seed: int = 0,
    outputs: Sequence[Path] = (),
    channel: ChannelSetting = None,
) -> TestSet:
    """Build a trial for each noisy file; failing that, each clean file; failing that, each name in `outputs`.

    If `rate` is None, a trial has the rate of its reference, of its noisy file, or the highest rate among its
    outputs, in that order of precedence. Unreadable and unmatched files are listed in `input_errors`.
    """
    files = _match_files(clean, noisy, outputs)
    table = _read_label_table(labels, files.clean_names) if labels else _LabelTable()
    audio = _inspect_audio(scheduler, files, rate)
    data_sources = {
        role: describe_clips(root, clips)
        for role, root, clips in (("clean", clean, audio.clean), ("noisy", noisy, audio.noisy))
        if root
    }
    if labels:
        data_sources["labels"] = DataSourceMetadata(
            root=str(labels), fingerprint=compute_digest(table.labels)
        )
    test_set = TestSet(
        "paired",
        [_build_trial(name, files, table, audio, seed) for name in audio.rates],
        data_sources=data_sources,
        transcript_sources={name: _build_transcript_source(name, files, table) for name in audio.rates},
        notes=_build_rate_notes(audio),
        input_errors=[*files.errors, *table.errors, *audio.errors],
    )
    return _apply_channel_setting(scheduler, test_set, channel, outputs)


def _match_files(clean: Path | None, noisy: Path | None, outputs: Sequence[Path]) -> _MatchedFiles:
    clean_paths = index_audio_files(clean) if clean else {}
    noisy_paths = index_audio_files(noisy) if noisy else {}
    if clean or noisy:
        trial_paths = {name: [path] for name, path in (noisy_paths or clean_paths).items()}
    else:
        trial_paths = _group_output_files(outputs)
    check_trial_count(len(trial_paths))
    if not (clean and noisy):
        return _MatchedFiles(clean_paths, noisy_paths, trial_paths, {name: name for name in trial_paths}, [])
    if noisy.is_dir():
        clean_names = match_references(clean_paths, noisy_paths)
    else:
        clean_names = dict(zip(noisy_paths, clean_paths, strict=False))
    used_names = set(clean_names.values())
    errors = [f"{path} has no clean file." for name, path in noisy_paths.items() if name not in clean_names]
    errors += [f"{path} has no noisy file." for name, path in clean_paths.items() if name not in used_names]
    return _MatchedFiles(clean_paths, noisy_paths, trial_paths, clean_names, errors)


def _group_output_files(outputs: Sequence[Path]) -> dict[str, list[Path]]:
    """Group the systems' files by trial. The directory with the shortest file names names the trials."""
    if not outputs:
        raise ConebenchError("A paired test set needs test_set.clean=DIR, test_set.noisy=DIR or both.")
    listings = sorted(
        map(index_audio_files, outputs), key=lambda files: (len(min(files, key=len)), min(files))
    )
    if all(root.is_file() for root in outputs):
        return {min(listings[0]): list(outputs)}
    groups: dict[str, list[Path]] = {}
    for files in listings:
        trial_names = {file_name: name for name, file_name in pair_files(groups, files).items()}
        if groups and not trial_names:
            raise ConebenchError(
                f"No names match between files such as {groups[min(groups)][0]} and {files[min(files)]}. "
                "Give the systems' input (--noisy, or test_set.noisy), or give their outputs the same names."
            )
        for file_name, path in files.items():
            groups.setdefault(trial_names.get(file_name, file_name), []).append(path)
    return dict(sorted(groups.items()))


def _read_label_table(path: Path, clean_names: Mapping[str, str]) -> _LabelTable:
    name_maps = [{name: name for name in clean_names}]
    trials_by_clean_name = {clean_name: name for name, clean_name in clean_names.items()}
    # A row may name the clean file instead, provided that no two trials share one.
    if len(trials_by_clean_name) == len(clean_names):
        name_maps.append(trials_by_clean_name)
    rows, errors = read_labels(path, *name_maps)
    labels = {
        name: {key: value for key, value in row.items() if key != TRANSCRIPT_KEY}
        for name, row in rows.items()
    }
    transcripts = {
        name: str(row[TRANSCRIPT_KEY] or "") for name, row in rows.items() if TRANSCRIPT_KEY in row
    }
    return _LabelTable(labels, transcripts, errors)


def _inspect_audio(scheduler: Scheduler, files: _MatchedFiles, rate: int | None) -> _InspectedAudio:
    if files.clean:
        clean, clean_errors = inspect_files(scheduler, files.clean, dict.fromkeys(files.clean, rate))
        rates = {name: clean[key].rate for name, key in files.clean_names.items() if key in clean}
        noisy, noisy_errors = inspect_files(scheduler, files.noisy, rates)
        return _InspectedAudio(clean, noisy, rates, clean_errors + noisy_errors)
    if files.noisy:
        noisy, errors = inspect_files(scheduler, files.noisy, dict.fromkeys(files.noisy, rate))
        return _InspectedAudio({}, noisy, {name: clip.rate for name, clip in noisy.items()}, errors)
    highest_rates = _read_highest_rates(scheduler, files.trial_paths)
    return _InspectedAudio({}, {}, {name: rate or highest for name, highest in highest_rates.items()}, [])


def _read_highest_rates(scheduler: Scheduler, groups: Mapping[str, list[Path]]) -> dict[str, int]:
    sources = [describe_recording(open_recording(path)) for paths in groups.values() for path in paths]
    headers = iter(read_headers(scheduler, sources))
    return {name: max(next(headers).rate for _ in paths) for name, paths in groups.items()}


def _build_trial(
    name: str, files: _MatchedFiles, table: _LabelTable, audio: _InspectedAudio, seed: int
) -> Trial:
    reference = audio.clean.get(files.clean_names[name])
    return Trial(
        name,
        labels={"utterance": name, **table.labels.get(name, {})},
        clean=reference,
        noisy=audio.noisy.get(name),
        rate=audio.rates[name],
        seed=derive_seed(seed, name),
        speech=reference,
    )


def _build_transcript_source(name: str, files: _MatchedFiles, table: _LabelTable) -> TranscriptSource:
    clean_paths = [files.clean[files.clean_names[name]]] if files.clean else []
    paths = tuple(dict.fromkeys(clean_paths + files.trial_paths[name]))
    return TranscriptSource(table.transcripts.get(name), paths)


def _build_rate_notes(audio: _InspectedAudio) -> list[str]:
    if audio.clean:
        notes = build_upsampling_notes("references", audio.clean.values())
    else:
        notes = build_upsampling_notes("noisy files", audio.noisy.values())
    if len(rates := sorted(set(audio.rates.values()))) > 1:
        notes.append(
            f"The means mix pairs at {' and '.join(map(str, rates))} Hz; --resample or rate= gives one."
        )
    return notes


def _apply_channel_setting(
    scheduler: Scheduler, test_set: TestSet, setting: ChannelSetting, outputs: Sequence[Path]
) -> TestSet:
    """Given a test set with one trial for each file, return one with a trial for each scored channel."""
    policy = ChannelPolicy(setting, find_multichannel_role(test_set.trials))
    setting_errors = []
    if policy.multichannel_role is None and setting not in (None, 1, "mean"):
        policy = replace(policy, output_channel_count=_count_output_channels(scheduler, outputs))
        if policy.output_channel_count == 1 and setting != "all":
            setting_errors.append(f"channel={setting}, but no file has more than one distinct channel.")
    trials, trial_errors = split_trials_by_channel(test_set.trials, policy)
    file_sources = test_set.transcript_sources
    return replace(
        test_set,
        trials=trials,
        transcript_sources=file_sources | {trial.name: file_sources[trial.file] for trial in trials},
        input_errors=[*test_set.input_errors, *setting_errors, *trial_errors],
        requires_matching_channels=policy.requires_matching_channels,
    )


def _count_output_channels(scheduler: Scheduler, outputs: Sequence[Path]) -> int:
    """Unreadable files are ignored here, since `read_outputs` reports them."""
    clips: list[Clip] = []
    for root in outputs:
        clips_by_name, _ = inspect_files(scheduler, index_audio_files(root), rates={})
        clips += clips_by_name.values()
    return count_channels(clips)
