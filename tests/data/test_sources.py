"""How each kind of recording reaches a worker."""

import pickle

import pytest

from conebench.audio.files import open_recording
from conebench.audio.formats import AudioFile
from conebench.data.sources import ArrayRecording, describe_recording
from conebench.fingerprint import CACHE_VERSION, compute_digest
from tests.scenes import generate_noise
from tests.trees import write_file


@pytest.mark.parametrize(
    ("file_name", "reader_name", "options"),
    [("a.wav", "AudioFile", []), ("a.MAT", "MatlabFile", [None]), ("a.08", "HeaderlessFile", [None])],
)
def test_built_in_reader_is_sent_undecoded_with_a_stable_cache_key(tmp_path, file_name, reader_name, options):
    recording = open_recording(write_file(tmp_path / file_name, b"undecodable"))
    source = describe_recording(recording)
    assert pickle.loads(pickle.dumps(source.recording)) == recording
    file = source.file
    assert source.identity == compute_digest(CACHE_VERSION, file.path, file.stamp, reader_name, options)


def test_third_party_reader_is_sent_as_samples(tmp_path):
    class CustomFile(AudioFile):
        pass

    source = describe_recording(CustomFile(write_file(tmp_path / "a.wav", generate_noise(100) / 10)))
    received = pickle.loads(pickle.dumps(source.recording))
    assert isinstance(received, ArrayRecording)
    assert received.read().shape == (100, 1)
