"""Which channels of a paired test set are scored. Channels that are identical count as one.

A microphone array is scored on one reference channel, and a binaural set on each channel separately.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal, cast

from conebench.data.clips import Clip
from conebench.data.trial import Trial
from conebench.errors import ConebenchError

ChannelSetting = int | Literal["mean", "all"] | None
"""The config key `channel`. A number counts from 1."""
Role = Literal["clean", "noisy"]

CHANNEL_HINT = (
    "Give channel=1 to score the first microphone, or channel=mean to score the mean of the channels "
    "(--channel in score)."
)


@dataclass(frozen=True)
class ChannelPolicy:
    """The `channel` setting, combined with the channels that the files have."""

    setting: ChannelSetting
    multichannel_role: Role | None
    """The first role in which any file has distinct channels."""
    output_channel_count: int = 1
    """The channel count of the systems' outputs. It applies only if `multichannel_role` is None."""

    @property
    def requires_matching_channels(self) -> bool:
        """By default, multichannel references are scored channel by channel."""
        return self.setting is None and self.multichannel_role == "clean"

    @property
    def scores_all_channels(self) -> bool:
        return self.setting == "all" or self.requires_matching_channels

    def list_channels(self, trial: Trial) -> Sequence[int | Literal["mean"]]:
        """The channels of `trial` that are scored."""
        if self.setting is not None and self.setting != "all":
            return [self.setting]
        if not self.scores_all_channels:
            return [1]
        if self.multichannel_role is None:
            return range(1, self.output_channel_count + 1)
        clip = _get_clip(trial, self.multichannel_role)
        return range(1, clip.channel_count + 1) if clip else [1]


def find_multichannel_role(trials: Sequence[Trial]) -> Role | None:
    roles: tuple[Role, ...] = ("clean", "noisy")
    for role in roles:
        if count_channels([clip for trial in trials if (clip := _get_clip(trial, role))]) > 1:
            return role
    return None


def split_trials_by_channel(trials: Sequence[Trial], policy: ChannelPolicy) -> tuple[list[Trial], list[str]]:
    """Given one trial for each file, return one for each scored channel, and the input errors."""
    channel_trials, errors = [], []
    for trial in trials:
        channels = policy.list_channels(trial)
        for channel in channels:
            try:
                channel_trials.append(_build_channel_trial(trial, channel, len(channels), policy))
            except ConebenchError as error:
                errors.append(str(error))
    return channel_trials, errors


def count_channels(clips: Collection[Clip]) -> int:
    """The largest channel count among the `clips` that have distinct channels, or 1 if none has."""
    return max((clip.channel_count for clip in clips if clip.has_distinct_channels), default=1)


def select_channel(clip: Clip, channel: int | Literal["mean"], expected_count: int = 1) -> Clip:
    """One channel of `clip`. If `expected_count` exceeds 1, a multichannel clip must have that many."""
    if channel == "mean" or not clip.has_distinct_channels:
        return clip
    if expected_count > 1 and clip.channel_count != expected_count:
        raise ConebenchError(
            f"{clip.source} has {clip.channel_count} channels, but its trial has {expected_count}. "
            f"{CHANNEL_HINT}"
        )
    if channel > clip.channel_count:
        raise ConebenchError(f"{clip.source} has {clip.channel_count} channels, but channel={channel}.")
    return clip.extract_channel(channel, with_note=expected_count == 1)


def check_channel_setting(channel: object) -> ChannelSetting:
    """Validate `channel`, and convert a number that is given as a string."""
    if channel is None or channel == "mean" or channel == "all":
        return cast(ChannelSetting, channel)
    if not str(channel).isdecimal() or int(str(channel)) < 1:
        raise ConebenchError(f"channel={channel!r} is not valid. Give a number from 1, mean or all.")
    return int(str(channel))


def format_trial_name(file: str, channel: object, channel_count: int) -> str:
    return f"{file}_ch{channel}" if channel_count > 1 else file


def _get_clip(trial: Trial, role: Role) -> Clip | None:
    signal = trial.clean if role == "clean" else trial.noisy
    return signal if isinstance(signal, Clip) else None


def _build_channel_trial(
    trial: Trial, channel: int | Literal["mean"], channel_count: int, policy: ChannelPolicy
) -> Trial:
    clean, noisy = _get_clip(trial, "clean"), _get_clip(trial, "noisy")
    labels = trial.labels
    if policy.scores_all_channels:
        labels = {"channel_label" if key == "channel" else key: value for key, value in labels.items()}
        labels["channel"] = channel
    return replace(
        trial,
        name=format_trial_name(trial.name, channel, channel_count),
        labels=labels,
        clean=select_channel(clean, channel, channel_count) if clean else None,
        noisy=select_channel(noisy, channel, channel_count) if noisy else None,
        channel=channel,
        channel_count=channel_count,
    )
