"""Indexing a corpus with its header checks, and mixing."""

from itertools import islice, product
from string import ascii_uppercase

import numpy as np
import pytest
import soundfile

from conebench.audio.files import load_audio, read_valid_headers
from conebench.audio.mixing import mix_at_snr, pick_segment_offset
from conebench.data.corpus import find_noises, find_speech
from conebench.registry import Registry
from tests import trees


@pytest.mark.parametrize("speakers", [6, 630])
def test_indexing_timit(tmp_path, time_call, record_row, speakers):
    names = islice(product("FM", ascii_uppercase, ascii_uppercase, "A", "0"), 0, 2 * speakers, 2)
    sentences = trees.generate_speakers(1)["FABC0"]
    root = trees.write_timit(tmp_path, {"".join(name): sentences for name in names})
    registry = Registry()

    def index_corpus():
        return read_valid_headers(utterance.recording for utterance in find_speech(registry, str(root)))

    def read_file_infos():
        return [soundfile.info(path) for path in sorted(root.rglob("*.WAV"))]

    assert len(index_corpus()) == len(read_file_infos()) == 10 * speakers
    feature = f"index and check TIMIT, {10 * speakers} files"
    record_row(
        feature,
        time_call(index_corpus),
        "rglob and soundfile.info",
        time_call(read_file_infos),
        "target: 5 s for 6,300",
    )


@pytest.mark.parametrize("noise_seconds", [10, 3600])
@pytest.mark.parametrize("level", ["power", "p56"])
def test_mixing(time_call, record_row, level, noise_seconds):
    clean = trees.generate_speakers(1, seconds=3.5)["FABC0"]["SA1"] / np.float32(32768)
    noise = np.random.default_rng(0).random(noise_seconds * trees.RATE, np.float32)

    def mix_trial():
        offset = pick_segment_offset(noise, len(clean), 0)
        mix_at_snr(
            clean=clean, noise=noise[offset : offset + len(clean)], snr_db=0, rate=trees.RATE, level=level
        )

    record_row(f"mix 3.5 s by {level}, from {noise_seconds} s of noise", time_call(mix_trial, 10))


def test_generating_the_synthetic_corpus(time_call, record_row):
    registry = Registry()
    recordings = [utterance.recording for utterance in find_speech(registry, "<synthetic>")]
    recordings += [noise.recordings[0] for noise in find_noises(registry, "<synthetic>")]
    record_row(
        "generate the synthetic corpus",
        time_call(lambda: [load_audio(recording, trees.RATE) for recording in recordings]),
    )
