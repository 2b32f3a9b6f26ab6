"""Cross-validation folds of speakers, noises and rooms, so that each fit is tested on held-out data."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from conebench.data.copies import SignalStep, find_copies
from conebench.data.names import match_names, merge_groups
from conebench.data.noises import NoiseAudio, NoiseSplit
from conebench.data.rooms import Room
from conebench.data.splits import Speaker, Splits
from conebench.data.trial import Trial
from conebench.engine.scheduler import Scheduler
from conebench.engine.steps import Step, map_over_batch
from conebench.errors import ConebenchError
from conebench.numerics.arrays import Array
from conebench.text import format_count, format_list


class Folds:
    """Folds are numbered from 1. A `held_out_fold` of None holds out nothing."""

    def __init__(
        self,
        splits: Splits,
        count: int,
        *,
        crossed: bool = False,
        paired_trials: Sequence[Trial] = (),
        repeating_noises: Collection[str] = (),
    ) -> None:
        """If `crossed`, every fit is tested on every trial, so each fold needs a test noise. The trials of
        `repeating_noises` are the exception: only the fit that holds out their noise is tested on them.

        The labels of `paired_trials` are matched to the corpora's names. A label's matches share a fold.
        """
        self.splits, self.count, self._crossed = splits, count, crossed
        self._repeating_noises = repeating_noises
        noises = splits.noises
        if crossed:
            # The noises that can show a gap are assigned first, so that every fold gets one if possible.
            noises = [*sorted(splits.test_noises, key=lambda noise: noise.name in repeating_noises), *noises]
        levels_by_factor = {
            "speaker": [speaker.name for speaker in splits.speakers],
            "noise": [noise.name for noise in noises],
            "room": [room.name for room in splits.rooms if room.is_measured],
        }
        self.matches: dict[str, dict[str, list[str]]] = {}
        """By factor and label, the names in the corpora that are held out with the label."""
        self._folds: dict[str, dict[str, int]] = {}
        self._group_counts: dict[str, int] = {}
        for factor, levels in levels_by_factor.items():
            self.matches[factor] = _match_levels(factor, levels, paired_trials)
            siblings = [[noise.name, noise.group] for noise in noises] if factor == "noise" else []
            groups = merge_groups(levels, [*siblings, *self.matches[factor].values()])
            indices = {group: index for index, group in enumerate(dict.fromkeys(groups.values()))}
            self._folds[factor] = {name: indices[group] % count + 1 for name, group in groups.items()}
            self._group_counts[factor] = len(indices)
        if crossed:
            self._group_counts["noise"] = len({noise.group for noise in splits.test_noises})
        self.speaker_folds, self.noise_folds, self.room_folds = self._folds.values()

    def check_level_counts(self, *factors: str) -> None:
        """Raise unless every fold has at least one level of each of the `factors`."""
        shortfalls = [
            format_count(self._group_counts[factor], factor)
            for factor in factors
            if self._group_counts[factor] < self.count
        ]
        if shortfalls:
            hint = "With gaps, only the noises in noise.test count." if self._crossed else "Or lower folds."
            raise ConebenchError(
                f"There are too few for {self.count} folds: {format_list(shortfalls)}. Each fold needs its "
                f"own speaker, noise or group of noises, and measured room, if rooms are used. {hint}"
            )

    def get_held_out_folds(self, trial: Trial) -> tuple[int | None, int | None]:
        """The speaker fold and the noise fold that the fit for `trial` must not train on."""
        if self._crossed and "fold" in trial.labels:
            return trial.labels["fold"], trial.labels["fold"]
        return self._get_fold(trial, "speaker"), self._get_fold(trial, "noise")

    def get_held_out_room_fold(self, trial: Trial) -> int | None:
        """In a mixed set, room fold j is held out together with noise fold j."""
        room_fold = self._get_fold(trial, "room")
        if not self.room_folds or (room_fold and not self._crossed):
            return room_fold
        _, noise_fold = self.get_held_out_folds(trial)
        return noise_fold

    def _get_fold(self, trial: Trial, factor: str) -> int | None:
        names = self.matches[factor].get(get_factor_label(trial, factor))
        return self._folds[factor][names[0]] if names else None

    def list_unmatched_labels(self, factor: str) -> list[str]:
        """The labels for which nothing is held out, because no name in the corpora matches."""
        removed = self.splits.background_matches if factor == "speaker" else {}
        return [label for label, names in self.matches[factor].items() if not names and label not in removed]

    def list_training_responses(self, held_out_fold: int | None) -> list[Array]:
        rooms = [room for room in self.splits.rooms if self.room_folds.get(room.name, 0) != held_out_fold]
        return [response for room in rooms for response in room.get_training_responses()]

    def list_training_speakers(self, held_out_fold: int | None) -> list[Speaker]:
        speakers = self.splits.speakers
        kept = [speaker for speaker in speakers if self.speaker_folds[speaker.name] != held_out_fold]
        return kept + self.splits.background

    def list_training_noises(self, held_out_fold: int | None) -> list[NoiseSplit]:
        return [noise for noise in self.splits.noises if self.noise_folds[noise.name] != held_out_fold]

    def list_test_rooms(self, noise: NoiseSplit) -> list[Room]:
        """The rooms that are held out together with `noise`, and those that belong to no fold."""
        fold = self.noise_folds[noise.name]
        return [room for room in self.splits.rooms if self.room_folds.get(room.name, fold) == fold]

    def expand_trials(self, trials: list[Trial]) -> Iterator[Trial]:
        """Yield each trial once for each fit j, which trains on all but speaker fold j and noise fold j."""
        self.check_level_counts("speaker", "noise")
        for trial in trials:
            speaker_fold, noise_fold = self.get_held_out_folds(trial)
            for fold in range(1, self.count + 1):
                if fold != noise_fold and trial.labels["noise"] in self._repeating_noises:
                    continue
                labels = {
                    "fold": fold,
                    "speaker_seen": fold != speaker_fold,
                    "noise_seen": fold != noise_fold,
                }
                yield replace(trial, labels=trial.labels | labels)

    def find_leaks(self, scheduler: Scheduler, trials: list[Trial]) -> list[str]:
        """An error for each training recording that also occurs in the paired `trials`."""
        rate = self.splits.rate
        clips = [clip for speaker in self.list_training_speakers(None) for clip in speaker.train.values()]
        training_speech = [(str(clip.source), (clip.build_step(), rate)) for clip in clips]
        training_noises = [
            (f"The noise {noise.name}", (Step(noise.digest, load_train_segment, (noise.audio,)), rate))
            for noise in self.splits.noises
        ]
        test_speech, test_noises = [], []
        for trial in trials:
            if trial.noisy and not trial.error:
                noisy = trial.noisy.build_step()
                clean = trial.clean.build_step() if trial.clean else None
                residual = Step(f"noise {trial.digest}", subtract_reference, (noisy, clean))
                test_speech.append((trial.name, (clean or noisy, trial.rate)))
                test_noises.append((trial.name, (residual, trial.rate)))
        return [
            *_find_shared_audio(scheduler, training_speech, test_speech, "speech.train_utterances"),
            *_find_shared_audio(scheduler, training_noises, test_noises, "noise.train_share"),
        ]


def get_factor_label(trial: Trial, factor: str) -> str:
    """Empty if `trial` has no such label. The speaker defaults to the first token of the trial's name."""
    if label := trial.labels.get(factor):
        return str(label)
    # A name that is only a number is a file index, which would match unrelated speakers.
    return re.split("[_/-]", trial.name)[0] if factor == "speaker" and not trial.name.isdigit() else ""


def _match_levels(factor: str, levels: list[str], paired_trials: Sequence[Trial]) -> dict[str, list[str]]:
    if not paired_trials:  # A mixed set's labels are the corpora's own names.
        return {name: [name] for name in levels}
    return match_names(filter(None, (get_factor_label(trial, factor) for trial in paired_trials)), levels)


def _find_shared_audio(
    scheduler: Scheduler,
    training: list[tuple[str, SignalStep]],
    test: list[tuple[str, SignalStep]],
    config_key: str,
) -> list[str]:
    """Each signal comes with its name. Lowering `config_key` takes less audio for training."""
    names = [name for name, _ in training + test]
    return [
        f"{names[i]} would train, but is in {names[j]}. Remove it, or lower {config_key}."
        for i, j in find_copies(scheduler, [signal for _, signal in training + test])
        if i < len(training) <= j
    ]


@map_over_batch
def load_train_segment(noise: NoiseAudio) -> Array:
    return noise.load_train_segment()


@map_over_batch
def subtract_reference(noisy: Array, clean: Array | None) -> Array:
    return noisy if clean is None else noisy[: len(clean)] - clean[: len(noisy)]
