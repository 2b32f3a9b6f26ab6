"""What recorders, phones and browsers write is read completely, or is an error."""

import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile

from conebench.audio.files import Header, load_audio, open_recording, read_valid_headers
from conebench.errors import ConebenchError
from tests.audio.test_files import FORMATS, SPEECH, get_read_error, read_samples
from tests.trees import RATE, encode_sphere, encode_with_ffmpeg, write_file

LONG = np.tile(SPEECH, 3)
WITH_LENGTH = [
    ("a.m4a", "aac", {}),
    ("a.m4a", "aac", {"movflags": "faststart"}),
    ("a.m4a", "alac", {}),
    ("a.3gp", "aac", {}),
    ("a.mp4", "aac", {"video_seconds": 12, "movflags": "faststart"}),
    ("a.mkv", "aac", {"video_seconds": 12}),
    ("a.mka", "flac", {}),
    ("a.oga", "flac", {}),
    ("a.webm", "libopus", {}),
]
"""Containers that state the length and the encoder's delay."""
WITHOUT_LENGTH = [
    ("a.aac", "aac", {}),
    ("a.wma", "wmav2", {}),
    ("a.mp3", "libmp3lame", {"write_xing": "0"}),
    ("a.webm", "libopus", {"live": "1"}),
    ("a.mp4", "aac", {"movflags": "empty_moov", "frag_duration": "1000000"}),
]


def measure_decoded_snr(original, samples):
    return 10 * np.log10(np.sum(original**2) / (np.sum((samples - original) ** 2) + 1e-20))


@pytest.mark.parametrize(
    ("name", "min_snr_db"),
    [("dropouts.mp3", 20), ("zero_sizes.wav", 200), ("voice_memo.m4a", 30), ("browser.webm", 15)],
)
def test_irregular_files_decode_sample_aligned_with_the_original(data_directory, name, min_snr_db):
    assert (
        measure_decoded_snr(
            read_samples(data_directory / "awkward/original.flac"),
            read_samples(data_directory / "awkward" / name),
        )
        > min_snr_db
    )


def test_dropouts_mp3_in_blocks_has_no_clicks(data_directory):
    path = data_directory / "awkward/dropouts.mp3"
    blocks = np.concatenate(list(open_recording(path).iter_blocks(4096)))
    np.testing.assert_allclose(blocks, soundfile.read(path, always_2d=True)[0], atol=1e-4)


def test_no_length_header_mp3_gives_all_8_seconds(data_directory):
    original, samples = (
        read_samples(data_directory / "awkward/original.flac"),
        read_samples(data_directory / "awkward/no_length_header.mp3"),
    )
    delay = round(1105 * RATE / 44100)
    assert measure_decoded_snr(original, samples[delay : delay + len(original)]) > 10


def test_header_check_reports_hole_ogg_as_damaged(data_directory):
    assert "hole.ogg: the file is damaged" in get_read_error(data_directory / "awkward/hole.ogg")


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [*((name, None, options) for name, options, _ in FORMATS), *WITH_LENGTH, *WITHOUT_LENGTH],
)
def test_reading_in_blocks_equals_reading_whole(tmp_path, name, codec, options):
    generator = np.random.default_rng(0)
    for channels in (1, 2):
        samples = np.column_stack([np.roll(LONG, 999 * index) for index in range(channels)]).squeeze()
        samples = samples[: generator.integers(RATE, len(LONG))]
        path = tmp_path / str(channels) / name
        recording = open_recording(
            encode_with_ffmpeg(path, samples, codec, **options)
            if codec
            else write_file(path, samples, **options)
        )
        (samples_at_once,) = recording.iter_blocks(10**9)
        assert samples_at_once.shape == (recording.header().frames, channels)
        if not codec:
            np.testing.assert_allclose(samples_at_once, soundfile.read(path, always_2d=True)[0], atol=1e-4)
        for size in generator.integers(50, 20000, 3):
            np.testing.assert_array_equal(
                np.concatenate(list(recording.iter_blocks(int(size)))), samples_at_once
            )


@pytest.mark.parametrize(("name", "codec", "options"), WITH_LENGTH)
def test_a_stated_delay_and_padding_are_removed(tmp_path, name, codec, options):
    assert (
        measure_decoded_snr(
            LONG / 32768, read_samples(encode_with_ffmpeg(tmp_path / name, LONG, codec, **options))
        )
        > 15
    )


@pytest.mark.parametrize(("name", "codec", "options"), WITHOUT_LENGTH)
def test_a_file_that_states_no_exact_length_is_read_to_its_end(tmp_path, name, codec, options):
    assert (
        abs(len(read_samples(encode_with_ffmpeg(tmp_path / name, LONG, codec, **options))) - len(LONG)) < 2048
    )


def test_the_padding_that_apple_states_is_removed(tmp_path):
    def build_atom(name, content):
        return struct.pack(">I", 8 + len(content)) + name + content

    content = encode_with_ffmpeg(
        tmp_path / "a.m4a", np.pad(LONG, (0, -len(LONG) % 1024)), "aac", use_editlist="0"
    ).read_bytes()
    text = f" 00000000 {1024:08X} {-len(LONG) % 1024:08X} {len(LONG):016X}".encode()
    fields = {b"mean": b"com.apple.iTunes", b"name": b"iTunSMPB", b"data": bytes(4) + text}
    tag = build_atom(b"----", b"".join(build_atom(name, bytes(4) + value) for name, value in fields.items()))
    start = content.rindex(b"moov") - 4
    content = content[:start] + build_atom(
        b"moov", content[start + 8 :] + build_atom(b"udta", build_atom(b"ilst", tag))
    )
    assert measure_decoded_snr(LONG / 32768, read_samples(write_file(tmp_path / "a.m4a", content))) > 15


@pytest.mark.parametrize(
    ("name", "codec", "options"), [*WITH_LENGTH, ("a.ogg", None, {}), ("a.mp3", None, {})]
)
def test_truncation_or_missing_bytes_at_any_offset_is_an_error(tmp_path, name, codec, options):
    path = (
        encode_with_ffmpeg(tmp_path / name, LONG, codec, **options)
        if codec
        else write_file(tmp_path / name, LONG)
    )
    content = path.read_bytes()
    for index, offset in enumerate(np.random.default_rng(0).integers(100, len(content) * 0.8, 8)):
        path = write_file(
            tmp_path / f"{index}{name}", content[:offset] + (content[offset + 3000 :] if index % 2 else b"")
        )
        assert " the file is " in get_read_error(path) or "no sound track" in get_read_error(path)


def test_a_browsers_webm_that_ends_within_a_packet_is_truncated(tmp_path):
    content = encode_with_ffmpeg(tmp_path / "a.webm", LONG, "libopus", live="1").read_bytes()
    assert "the file is truncated" in get_read_error(write_file(tmp_path / "a.webm", content[:-30]))


def test_tags_in_any_encoding_do_not_matter(tmp_path):
    content = write_file(tmp_path / "a.mp3", SPEECH).read_bytes()
    assert len(read_samples(write_file(tmp_path / "a.mp3", content + b"TAG" + b"\xe9" * 125))) == len(SPEECH)


def test_damage_to_the_first_page_of_an_ogg_is_not_a_late_start(tmp_path):
    content = bytearray(write_file(tmp_path / "a.opus", LONG, format="OGG", subtype="OPUS").read_bytes())
    content[2000] ^= 1
    assert "the file is damaged" in get_read_error(write_file(tmp_path / "a.opus", bytes(content)))


def test_both_parts_of_a_chained_ogg_are_read(tmp_path):
    chain = (
        write_file(tmp_path / "a.ogg", SPEECH).read_bytes()
        + write_file(tmp_path / "b.ogg", SPEECH).read_bytes()
    )
    assert 0 <= len(read_samples(write_file(tmp_path / "a.ogg", chain))) - 2 * len(SPEECH) < 1024


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize("stated", [0, 24000])
def test_a_wav_whose_recorder_was_cut_off_is_read_to_its_end(tmp_path, stated, subtype):
    content = write_file(
        tmp_path / "a.wav", np.column_stack([SPEECH, SPEECH]) / 32768, subtype=subtype
    ).read_bytes()
    expected, start = read_samples(tmp_path / "a.wav"), content.index(b"data") + 8
    sizes = struct.pack("<I", stated and stated + start - 8), struct.pack("<I", stated)
    path = write_file(
        tmp_path / "a.wav", b"RIFF" + sizes[0] + content[8 : start - 4] + sizes[1] + content[start:-1]
    )
    np.testing.assert_array_equal(read_samples(path), expected[:-1])


@pytest.mark.parametrize(
    "tail", [b"LIST\4\0\0\0INFO", b"id3 \2\0\0\0ab", b"TAG" + b"x" * 125, bytes(5000), b"\n", b"junk"]
)
def test_trailing_bytes_of_a_wav_are_not_read_as_audio(tmp_path, tail):
    path = write_file(tmp_path / "a.wav", write_file(tmp_path / "a.wav", SPEECH).read_bytes() + tail)
    np.testing.assert_array_equal(read_samples(path), SPEECH / 32768)


@pytest.mark.parametrize("tail", [b"APETAGEX" + bytes(range(200)), bytes(1000)])
def test_a_tag_or_padding_after_an_mp3_is_not_damage(tmp_path, tail):
    assert len(
        read_samples(
            write_file(tmp_path / "a.mp3", write_file(tmp_path / "a.mp3", SPEECH).read_bytes() + tail)
        )
    ) == len(SPEECH)


def test_flac_streamed_without_its_length(tmp_path):
    content = write_file(tmp_path / "a.flac", SPEECH).read_bytes()
    np.testing.assert_array_equal(
        read_samples(write_file(tmp_path / "a.flac", content[:22] + bytes(4) + content[26:])), SPEECH / 32768
    )


def test_shorten_compressed_sphere(tmp_path):
    def encode_rice(value, bits):
        return "0" * (value >> bits) + "1" + (f"{value % 2**bits:0{bits}b}" if bits else "")

    # Signed little-endian samples, 1 channel, blocks of 256, and no prediction, means or skipped bytes.
    code = "".join(encode_rice(9, 2) + encode_rice(value, 9) for value in (5, 1, 256, 0, 0, 0))
    samples = SPEECH[:25600]
    for block in samples.reshape(-1, 256).tolist():
        code += (
            encode_rice(0, 2)
            + encode_rice(12, 3)
            + "".join(encode_rice(2 * value if value >= 0 else ~(2 * value), 13) for value in block)
        )
    code += encode_rice(4, 2)
    packed = np.packbits(np.array(list(code), np.uint8)).tobytes()
    header = encode_sphere(samples).replace(
        b"end_head", b"sample_coding -s26 pcm,embedded-shorten-v2.00\nend_head"
    )
    content = header[:1024] + b"ajkg\2" + packed
    np.testing.assert_array_equal(read_samples(write_file(tmp_path / "a.wav", content)), samples / 32768)
    assert "truncated" in get_read_error(write_file(tmp_path / "b.wav", content[:20000]))


def test_amr_from_a_phone(tmp_path):
    assert (
        len(
            read_samples(write_file(tmp_path / "a.amr", b"#!AMR\n" + (b"\x3c" + bytes(range(31))) * 50), 8000)
        )
        == 8000
    )


def test_missing_multiple_or_changing_audio_tracks_are_errors(tmp_path):
    assert "no sound track" in get_read_error(
        encode_with_ffmpeg(tmp_path / "a.mp4", SPEECH, "aac", tracks=0, video_seconds=1)
    )
    assert "2 sound tracks" in get_read_error(
        encode_with_ffmpeg(tmp_path / "a.mka", SPEECH, "flac", tracks=2)
    )
    parts = [
        encode_with_ffmpeg(tmp_path / "a.aac", SPEECH, "aac", rate).read_bytes() for rate in (16000, 22050)
    ]
    assert "changes midway" in get_read_error(write_file(tmp_path / "a.aac", b"".join(parts)))


def test_playlist_cannot_open_other_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_file(tmp_path / "b.wav", SPEECH)
    assert "not audio" in get_read_error(write_file(tmp_path / "a.m4a", "ffconcat version 1.0\nfile b.wav\n"))


def test_concurrent_reads_equal_sequential_reads(tmp_path):
    recordings = [
        open_recording(encode_with_ffmpeg(tmp_path / f"{n}.m4a", SPEECH[n:], "aac")) for n in range(4)
    ] * 3
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda recording: load_audio(recording, RATE), recordings))
    for recording, samples in zip(recordings, results, strict=True):
        np.testing.assert_array_equal(samples, load_audio(recording, RATE))


def test_a_file_that_changes_is_measured_again(tmp_path):
    for samples in (SPEECH, LONG):
        assert read_valid_headers([open_recording(encode_with_ffmpeg(tmp_path / "a.m4a", samples, "aac"))])[
            0
        ].frames == len(samples)


def test_third_party_reader_must_match_its_header():
    class Short:
        def header(self):
            return Header(RATE, 100)

        def read(self):
            return np.ones((60, 1))

    with pytest.raises(ConebenchError, match="60 of 100 samples"):
        load_audio(Short(), RATE)
