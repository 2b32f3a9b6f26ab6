"""Which references of a paired set are one utterance, so that the statistics count it once."""

from collections import defaultdict
from collections.abc import Sequence

from conebench.data.copies import find_copies
from conebench.data.names import merge_groups
from conebench.data.testset import Trial
from conebench.engine.scheduler import Scheduler

UTTERANCE_LABELS = ("utterance_label", "utterance_id")


def group_references(scheduler: Scheduler, trials: Sequence[Trial]) -> dict[str, str]:
    """For each reference that is one utterance with others, by digest, the digest that stands for them all.

    Sets rescale, pad or crop a reference along with each of its mixtures, so equal digests are not enough.
    """
    clips = list({t.speech.digest: t.speech for t in trials if t.speech and not t.speech.error}.values())
    pairs = find_copies(scheduler, [(clip.build_step(), clip.rate) for clip in clips])
    labelled = defaultdict(list)
    for trial in trials:
        if trial.speech and not trial.speech.error:
            for label in filter(trial.labels.get, UTTERANCE_LABELS):
                labelled[trial.labels.get("speaker"), label, trial.labels[label]].append(trial.speech.digest)
    groups = [*([clips[i].digest, clips[j].digest] for i, j in pairs), *labelled.values()]
    merged = merge_groups((clip.digest for clip in clips), groups)
    return {digest: first for digest, first in merged.items() if digest != first}
