import struct

import numpy as np
import pytest
import scipy.io
import soundfile

from conebench.audio.files import (
    MAX_SECONDS,
    Header,
    list_audio_files,
    load_audio,
    open_recording,
    read_valid_headers,
    write_wav,
)
from conebench.errors import ConebenchError
from conebench_plugins.corpora.aurora import HeaderlessFile
from tests.trees import RATE, add_junk_files, convert_to_pcm, encode_sphere, generate_speakers, write_file

SPEECH = generate_speakers(1, seconds=3)["FABC0"]["SA1"]
FORMATS = [
    ("a.wav", {}, 200),
    ("é, (1) [x].WAV", {}, 200),
    ("a.wav", {"subtype": "PCM_24"}, 200),
    ("a.wav", {"subtype": "FLOAT"}, 200),
    ("a.wav", {"subtype": "PCM_U8"}, 18),
    ("a.wav", {"subtype": "ULAW"}, 30),
    ("a.wav", {"format": "WAVEX"}, 200),
    ("a.wav", {"format": "NIST"}, 200),
    ("a.sph", {"format": "NIST", "subtype": "ULAW"}, 30),
    ("a.FLAC", {}, 200),
    ("a.aiff", {}, 200),
    ("a.au", {}, 200),
    ("a.w64", {}, 200),
    ("a.rf64", {}, 200),
    ("a.caf", {}, 200),
    ("a.ogg", {}, 15),
    ("a.opus", {"format": "OGG", "subtype": "OPUS"}, 10),
    ("a.mp3", {}, 15),
]


def read_samples(path, rate=RATE):
    return load_audio(open_recording(path), rate)


def get_read_error(*paths):
    with pytest.raises(ConebenchError) as caught:
        read_valid_headers(map(open_recording, paths))
    return str(caught.value)


def test_only_audio_is_listed_in_any_case_and_sorted(tmp_path):
    expected = [
        write_file(tmp_path / name, "") for name in ("a/x/1.flac", "b.WAV", "c/2.Mp3", "d.mat", "e.08")
    ]
    add_junk_files(tmp_path)
    add_junk_files(tmp_path / "a")
    assert list_audio_files(tmp_path) == expected


def test_skipped_audio_files_are_listed_in_a_warning(tmp_path, caplog):
    extensions = ("3gp", "aac", "amr", "m4a", "mka", "mov", "mp4", "webm", "wma")
    expected = [write_file(tmp_path / f"a.{extension}", "") for extension in extensions]
    write_file(tmp_path / "blob", SPEECH, format="OGG")
    write_file(tmp_path / "b.wav.bak", SPEECH, format="WAV")
    write_file(tmp_path / "c.pcm", SPEECH.tobytes())
    write_file(tmp_path / "notes.csv", "a,b".encode("utf-16"))
    write_file(tmp_path / "cover.jpg", b"\xff\xd8\xff\xe0")
    add_junk_files(tmp_path)
    assert list_audio_files(tmp_path) == expected
    assert "Left out 3 audio files" in caplog.text
    assert all(name in caplog.text for name in ("blob", "b.wav.bak", "c.pcm"))


def test_links_are_followed_without_loops_or_repeats(tmp_path):
    root = tmp_path / "root"
    inside = write_file(root / "real" / "1.wav", "")
    write_file(tmp_path / "elsewhere" / "2.wav", "")
    write_file(tmp_path / "stranger.wav", "")
    for link, target in {"alias": "real", "far": "../elsewhere", "real/loop": "..", "up": ".."}.items():
        (root / link).symlink_to(target)
    assert list_audio_files(root) == [root / "far" / "2.wav", inside]


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize(("name", "options", "min_snr_db"), FORMATS)
def test_every_format_decodes_to_the_original_samples(tmp_path, name, options, min_snr_db, channels):
    original = SPEECH / 32768
    stored = original if options.get("subtype") == "FLOAT" or name == "a.mp3" else SPEECH
    path = write_file(tmp_path / name, np.tile(stored[:, None], channels), **options)
    assert read_valid_headers([open_recording(path)]) == [Header(RATE, len(original), channels)]
    samples = read_samples(path)
    assert samples.dtype == np.float32
    assert np.sum((samples - original) ** 2) < 10 ** (-min_snr_db / 10) * np.sum(original**2)


@pytest.mark.parametrize("kept", [0.001, 0.5, 0.95])
@pytest.mark.parametrize(("name", "options"), [row[:2] for row in FORMATS])
def test_truncation_is_detected_in_every_format(tmp_path, name, options, kept):
    path = write_file(tmp_path / name, SPEECH, **options)
    content = path.read_bytes()
    path.write_bytes(content[: max(16, int(kept * len(content)))])
    assert "truncated" in get_read_error(path).rpartition(name)[2]


def test_channels_are_averaged(tmp_path):
    path = write_file(tmp_path / "a.wav", np.column_stack([SPEECH, 0 * SPEECH]))
    np.testing.assert_array_equal(read_samples(path), SPEECH / 65536)


def test_sphere_without_sample_coding(tmp_path):
    np.testing.assert_array_equal(
        read_samples(write_file(tmp_path / "SA1.WAV", encode_sphere(SPEECH))), SPEECH / 32768
    )


@pytest.mark.parametrize("size", [0xFFFFFFFF, 0x7FFFF000])
def test_a_wav_written_to_a_pipe_is_not_truncated(tmp_path, size):
    content = write_file(tmp_path / "a.wav", SPEECH).read_bytes()
    unknown = struct.pack("<I", size)
    path = write_file(tmp_path / "a.wav", content[:4] + unknown + content[8:40] + unknown + content[44:])
    np.testing.assert_array_equal(read_samples(path), SPEECH / 32768)


def test_truncated_wav_is_detected_after_long_metadata(tmp_path):
    content = write_file(tmp_path / "a.wav", SPEECH).read_bytes()
    tags = b"INFO" + (b"ICMT" + struct.pack("<I", 400) + b"x" * 399 + b"\0") * 8
    tagged = content[8:36] + b"LIST" + struct.pack("<I", len(tags)) + tags + content[36:]
    path = write_file(tmp_path / "a.wav", b"RIFF" + struct.pack("<I", len(tagged)) + tagged)
    assert len(read_samples(path)) == len(SPEECH)
    assert "truncated" in get_read_error(write_file(path, path.read_bytes()[:-1000])).rpartition("a.wav")[2]


@pytest.mark.parametrize("name", ["a.mp3", "a.ogg", "a.flac"])
def test_a_trailing_tag_is_not_damage(tmp_path, name, capfd):
    path = write_file(tmp_path / name, SPEECH)
    assert len(read_samples(write_file(path, path.read_bytes() + b"TAG" + bytes(125)))) == len(SPEECH)
    assert not capfd.readouterr().err


def test_tagged_mp3_is_read_with_and_without_a_length_header(tmp_path):
    path = write_file(tmp_path / "a.mp3", SPEECH, bitrate_mode="CONSTANT", compression_level=0.5)
    tag, content = b"ID3\3\0\0\0\0\x10\0" + bytes(2048), path.read_bytes()
    assert len(read_samples(write_file(path, tag + content))) == len(SPEECH)
    assert "ends before" in get_read_error(write_file(path, tag + content[:-1]))
    second_frame = content.index(content[:2], 100)
    assert 0 <= len(read_samples(write_file(path, tag + content[second_frame:]))) - len(SPEECH) < 2000


def test_an_ogg_cut_between_pages_is_truncated(tmp_path):
    content = write_file(tmp_path / "a.ogg", SPEECH).read_bytes()
    assert "ends before" in get_read_error(write_file(tmp_path / "a.ogg", content[: content.rfind(b"OggS")]))


def test_loading_resamples_and_the_header_keeps_the_source_rate(tmp_path):
    def generate_tone(rate):
        return 0.5 * np.sin(2 * np.pi * 1000 * np.arange(rate) / rate)

    path = write_file(tmp_path / "a.wav", generate_tone(19980), 19980, subtype="FLOAT")
    assert open_recording(path).header().rate == 19980
    np.testing.assert_allclose(read_samples(path)[200:-200], generate_tone(RATE)[200:-200], atol=1e-4)


def test_all_bad_files_among_3000_good_ones_are_named_in_one_message(tmp_path):
    good = write_file(tmp_path / "good.wav", SPEECH[:100]).read_bytes()
    for index in range(2999):
        (tmp_path / f"good{index}.wav").write_bytes(good)
    causes = {
        write_file(tmp_path / "cut.wav", good[:-20]): "truncated",
        write_file(tmp_path / "cut.WAV.sph", encode_sphere(SPEECH)[:-2]): "truncated",
        write_file(tmp_path / "text.wav", "<html>Not found</html>" * 100): "not audio",
        write_file(tmp_path / "text.mat", "<html>Not found</html>" * 100): "not a MATLAB 5 file",
        write_file(tmp_path / "text.08", "The quick brown fox jumped. " * 100): "text, not audio",
        write_file(tmp_path / "odd.08", b"abc"): "truncated",
        write_file(tmp_path / "nothing.wav", ""): "empty",
        write_file(tmp_path / "header.wav", SPEECH[:0]): "empty",
        write_file(tmp_path / "long.wav", np.zeros(10 * MAX_SECONDS + 10), 10): "the limit is 7200 s",
        write_file(tmp_path / "text.au", "The quick brown fox jumped. " * 100): "not audio",
        write_file(tmp_path / "text.m4a", "<html>Not found</html>" * 100): "not audio",
        tmp_path / "link.wav": "No such file",
    }
    (tmp_path / "link.wav").symlink_to("gone.wav")
    first, *lines = get_read_error(*list_audio_files(tmp_path)).split("\n  ")
    assert first == f"{len(causes)} audio files cannot be used:"
    for line, (path, cause) in zip(lines, sorted(causes.items()), strict=True):
        assert cause in line.removeprefix(f"{path}: ")
        assert line.startswith(str(path))


def test_control_characters_in_a_name_do_not_reach_the_terminal(tmp_path):
    assert "a\\x1b[2J.wav" in get_read_error(write_file(tmp_path / "a\x1b[2J.wav", "text"))


def test_loading_names_a_file_that_holds_nan(tmp_path):
    path = write_file(tmp_path / "a.wav", np.array([0, np.nan, 0]), subtype="FLOAT")
    with pytest.raises(ConebenchError, match=r"a\.wav: the file holds NaN"):
        read_samples(path)


@pytest.mark.parametrize("name", ["a.flac", "a.ogg", "a.mp3"])
def test_loading_names_a_file_that_is_damaged_in_the_middle(tmp_path, name):
    content = write_file(tmp_path / name, np.tile(SPEECH, 4)).read_bytes()
    middle = len(content) // 2
    path = write_file(tmp_path / name, content[:middle] + bytes(3000) + content[middle + 3000 :])
    with pytest.raises(ConebenchError, match=f"{name}: the file is .*damaged"):
        read_samples(path)


@pytest.mark.parametrize("stored", [SPEECH, SPEECH[:, None], SPEECH.astype(float)])
def test_a_matlab_vector_is_16_bit_audio_at_19980_hz(tmp_path, stored):
    scipy.io.savemat(tmp_path / "pink.mat", {"pink": stored})
    np.testing.assert_array_equal(read_samples(tmp_path / "pink.mat", 19980), SPEECH / 32768)
    assert "truncated" in get_read_error(
        write_file(tmp_path / "pink.mat", (tmp_path / "pink.mat").read_bytes()[:-100])
    )


@pytest.mark.parametrize("scale", [1 / 32768, 1.001])
def test_babble_mat_holds_floats(tmp_path, scale):
    scipy.io.savemat(tmp_path / "babble.mat", {"babble": scale * SPEECH[:, None]})
    np.testing.assert_allclose(read_samples(tmp_path / "babble.mat", 19980), SPEECH / 32768, rtol=0.002)


@pytest.mark.parametrize(("name", "rate"), [("fs", 19980), ("Fs", 8000.0)])
def test_a_scalar_fs_gives_a_matlab_vector_its_rate(tmp_path, name, rate):
    scipy.io.savemat(tmp_path / "pink.mat", {"y": SPEECH / 32768, name: rate})
    np.testing.assert_array_equal(read_samples(tmp_path / "pink.mat", int(rate)), SPEECH / 32768)


@pytest.mark.parametrize(
    "variables",
    [
        *({"y": SPEECH, "z": SPEECH}, {"y": SPEECH, "fs": 19.98}, {"y": SPEECH, "fs": "high"}),
        *({"y": SPEECH / 32768}, {"y": np.ones((9, 2))}, {"y": "text"}),
        *({"y": SPEECH}, {"a": SPEECH / 32768}),
    ],
)
def test_unsupported_matlab_files_are_rejected(tmp_path, variables):
    scipy.io.savemat(tmp_path / "a.mat", variables)
    assert "save it as WAV" in get_read_error(tmp_path / "a.mat")


@pytest.mark.parametrize("gain", [0, 0.01, 1, 4])
@pytest.mark.parametrize("dtype", [">i2", "<i2"])
def test_a_headerless_file_is_read_in_its_own_byte_order(tmp_path, dtype, gain):
    samples = convert_to_pcm(gain * SPEECH[::2] / 32768)
    path = write_file(tmp_path / "FAK_1B.08", samples.astype(dtype).tobytes())
    np.testing.assert_array_equal(read_samples(path, 8000), samples / 32768)


def test_ambiguous_byte_order_can_be_set_explicitly(tmp_path):
    samples = np.random.default_rng(0).integers(-32768, 32768, 800)
    path = write_file(tmp_path / "a.08", samples.astype("<i2").tobytes())
    assert "byte_order" in get_read_error(path)
    np.testing.assert_array_equal(load_audio(HeaderlessFile(path, "little"), 8000), samples / 32768)


def test_writing_does_not_clip(tmp_path):
    samples = np.array([-7.5, 0.25, 3], np.float32)
    write_wav(tmp_path / "a.wav", samples, 8000)
    written, rate = soundfile.read(tmp_path / "a.wav")
    assert (written.tolist(), rate) == (samples.tolist(), 8000)
