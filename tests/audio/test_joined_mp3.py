"""MP3 files that were concatenated are read whole, and a truncated part is still an error."""

import numpy as np
import pytest

from tests.audio.test_files import SPEECH, get_read_error, read_samples
from tests.trees import encode_with_ffmpeg, write_file

ID3V2 = b"ID3\3\0\0\0\0\x10\0" + bytes(2048)
ID3V1 = b"TAG" + b"title".ljust(125, b"\0")
APE = b"APETAGEX" + bytes(24) + b"items" + b"APETAGEX" + bytes(24)


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    """The untagged bytes of MP3 files, by their length header and bit rate."""
    directory = tmp_path_factory.mktemp("mp3")
    constant = {"bitrate_mode": "CONSTANT"}
    paths = {
        "xing": write_file(directory / "a.mp3", SPEECH),
        "info_high": write_file(directory / "b.mp3", SPEECH[999:], compression_level=0.1, **constant),
        "info_low": write_file(directory / "c.mp3", SPEECH[::-1], compression_level=0.8, **constant),
        "ffmpeg": encode_with_ffmpeg(directory / "d.mp3", SPEECH, "libmp3lame", id3v2_version="0"),
        "none": encode_with_ffmpeg(
            directory / "e.mp3", SPEECH, "libmp3lame", id3v2_version="0", write_xing="0"
        ),
    }
    return {name: path.read_bytes() for name, path in paths.items()}


@pytest.mark.parametrize(
    ("prefix", "suffix"),
    [(b"", b""), (ID3V2, b""), (b"", ID3V1), (ID3V2, APE + ID3V1)],
    ids=["untagged", "id3v2", "id3v1", "all_tags"],
)
@pytest.mark.parametrize(
    "names",
    [
        ["ffmpeg", "ffmpeg"],
        ["xing", "xing"],
        ["info_high", "info_low", "xing"],
        ["info_low", "none"],
        ["none", "info_high"],
    ],
    ids="+".join,
)
def test_joined_files_equal_their_parts_in_sequence(tmp_path, parts, names, prefix, suffix):
    contents = [prefix + parts[name] + suffix for name in names]
    expected = np.concatenate(
        [read_samples(write_file(tmp_path / f"{n}.mp3", part)) for n, part in enumerate(contents)]
    )
    np.testing.assert_array_equal(
        read_samples(write_file(tmp_path / "joined.mp3", b"".join(contents))), expected
    )


@pytest.mark.parametrize("separator", [b"", ID3V2, ID3V1, APE], ids=["untagged", "id3v2", "id3v1", "ape"])
def test_joined_files_without_length_headers_lose_no_frame(tmp_path, parts, separator):
    sample_count = len(read_samples(write_file(tmp_path / "a.mp3", parts["none"])))
    assert (
        len(read_samples(write_file(tmp_path / "b.mp3", parts["none"] + separator + parts["none"])))
        == 2 * sample_count
    )


@pytest.mark.parametrize("index", range(3))
@pytest.mark.parametrize("missing_byte_count", [1, 2000])
def test_truncated_part_is_an_error(tmp_path, parts, index, missing_byte_count):
    contents = [ID3V2 + parts[name] for name in ("xing", "info_high", "ffmpeg")]
    contents[index] = contents[index][:-missing_byte_count]
    assert "the file is truncated" in get_read_error(write_file(tmp_path / "a.mp3", b"".join(contents)))
