"""Reading a directory of a system's outputs, and matching its files to the trials of a test set."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from conebench.data.channels import CHANNEL_HINT, count_channels, select_channel
from conebench.data.clips import Clip, describe_clips, inspect_files
from conebench.data.pairing import index_audio_files, pair_files
from conebench.data.testset import TestSet
from conebench.data.trial import Trial
from conebench.engine.scheduler import Scheduler
from conebench.errors import ConebenchError
from conebench.provenance import DataSourceMetadata


@dataclass(frozen=True)
class SystemOutputs:
    clips: dict[str, Clip]
    """By trial name. A trial without a readable output is left out."""
    data_source: DataSourceMetadata
    """Its `strays` are the names of the files that match no trial."""
    input_errors: list[str] = field(default_factory=list)


def read_outputs(scheduler: Scheduler, root: Path, test_set: TestSet) -> SystemOutputs:
    paths = index_audio_files(root)
    trials = {trial.file: trial for trial in test_set.trials}
    if len(trials) == 1 and root.is_file():
        output_names = dict(zip(trials, paths, strict=True))
    else:
        output_names = _match_outputs(trials, paths)
    match_errors = []
    if trials and not output_names:
        match_errors.append(
            f"No names match. The test set has names such as {min(trials)}, and {root} such as {min(paths)}."
        )
    file_clips, read_errors = inspect_files(
        scheduler,
        {name: paths[output_name] for name, output_name in output_names.items()},
        {name: trials[name].rate for name in output_names},
    )
    clips, channel_errors = _select_output_channels(root, file_clips, test_set)
    strays = tuple(sorted(paths.keys() - output_names.values()))
    data_source = replace(describe_clips(root, file_clips), strays=strays)
    return SystemOutputs(clips, data_source, [*match_errors, *read_errors, *channel_errors])


def _match_outputs(trials: Mapping[str, Trial], paths: Mapping[str, Path]) -> dict[str, str]:
    """Map each key of `trials` that has an output to its key in `paths`."""
    if output_names := pair_files(trials, paths):
        return output_names
    # Outputs may be named after the references, whose names can differ from those of the noisy files.
    names_by_reference = {
        trial.speech.path.stem: name for name, trial in trials.items() if trial.speech and trial.speech.path
    }
    if len(names_by_reference) != len(trials):
        return {}
    return {names_by_reference[stem]: name for stem, name in pair_files(names_by_reference, paths).items()}


def _select_output_channels(
    root: Path, file_clips: Mapping[str, Clip], test_set: TestSet
) -> tuple[dict[str, Clip], list[str]]:
    """Return each trial's channel of its output file, by trial name, and the input errors."""
    clips, errors = {}, []
    is_single_channel = count_channels(file_clips.values()) == 1
    for trial in test_set.trials:
        if (clip := file_clips.get(trial.file)) is None:
            continue
        # One file of a multichannel system may have identical channels, for example if it is silent.
        channel_count = 1 if is_single_channel else clip.channel_count
        if test_set.requires_matching_channels and trial.channel_count not in (1, channel_count):
            errors.append(
                f"The references have {trial.channel_count} distinct channels, but outputs in {root} have "
                f"{channel_count}, so it is ambiguous what they estimate. {CHANNEL_HINT}"
            )
            continue
        try:
            clips[trial.name] = select_channel(clip, trial.channel, trial.channel_count)
        except ConebenchError as error:
            errors.append(str(error))
    return clips, errors
