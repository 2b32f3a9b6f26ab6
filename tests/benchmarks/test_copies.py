"""Searching a corpus for copies in one process, without the time to decode it."""

import numpy as np
import pytest

from conebench.data.copies import find_copies
from conebench.engine.scheduler import Scheduler
from conebench.engine.steps import Step, map_over_batch
from conebench_plugins.corpora.synthesis import RATE, synthesize_speech


def search_recordings(recording_count, load_recording):
    stage = map_over_batch(load_recording)
    return find_copies(
        Scheduler(), [(Step(str(index), stage, (index,)), RATE) for index in range(recording_count)]
    )


@pytest.mark.parametrize("count", [630, 6300])
def test_checking_utterances(time_call, record_row, count):
    utterances = [
        synthesize_speech(0, index // 10, index % 10, 3 * RATE).astype(np.float16) for index in range(count)
    ]

    def check_copies():
        assert search_recordings(count, lambda index: utterances[index].astype(np.float32)) == []

    record_row(
        f"check {count} utterances of 3 s for copies",
        time_call(check_copies, 1),
        note="target: 30 s for 6,300",
    )


def test_checking_long_noises(time_call, record_row):
    def generate_noise(index):
        return np.random.default_rng(index % 5).random(600 * RATE, np.float32)[index:]

    def check_copies():
        assert search_recordings(6, generate_noise) == [(0, 5)]

    record_row("check an hour of noise for copies", time_call(check_copies, 1))
