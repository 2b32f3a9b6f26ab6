"""Decoding through FFmpeg. FFmpeg skips damaged data silently, so this module checks the timestamps."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import av

from conebench.audio.truncation import split_mp3
from conebench.errors import ConebenchError
from conebench.numerics.arrays import Array

_ESTIMATED_LENGTH_FORMATS = {"aac", "ac3", "amr", "eac3", "loas", "wav"}
"""Formats for which FFmpeg estimates the length from the file size."""
_TOLERANCE_SECONDS = {"mp3": 0.001, "flac": 0.001}
"""The allowed timestamp error, by format."""
_DEFAULT_TOLERANCE_SECONDS = 0.1
"""Recorders take timestamps from a clock, which has jitter."""
_MAX_WEBM_TRAILER_BYTES = 32
_MP3_FILLER = re.compile(rb"\0*(TAG|APETAGEX|ID3|LYRICS|\Z)")


@contextmanager
def _open_container(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        options = {"protocol_whitelist": "none"}  # A playlist must not open other files or URLs.
        if file.peek(12)[:12].endswith(
            b"WAVE"
        ):  # `has_true_length` has checked the size field, which may be too low.
            options["ignore_length"] = "1"
        # Without a file name, FFmpeg detects the format from the content only.
        unnamed_file = SimpleNamespace(read=file.read, seek=file.seek, tell=file.tell)
        with av.open(unnamed_file, "r", container_options=options) as container:
            yield container


def _get_audio_track(container: Any) -> Any:
    tracks = [track for track in container.streams.audio if track.codec_context]
    if not tracks:
        raise ConebenchError("the file has no sound track that can be decoded")
    if len(tracks) > 1:
        raise ConebenchError(
            f"the file has {len(tracks)} sound tracks; save the one to use as a separate file"
        )
    return tracks[0]


def describe_container(path: Path) -> tuple[str, bool]:
    """The audio codec's name, and whether the file has a video stream."""
    with _open_container(path) as container:
        return _get_audio_track(container).codec_context.codec.canonical_name, bool(container.streams.video)


def decode_file(path: Path) -> Iterator[tuple[int, Array]]:
    """Yield the rate and the samples (frames x channels) of each chunk. It may raise after the last one."""
    shape, to_float = None, av.AudioResampler("flt")
    for frame in _decode_parts(path):
        rate, channels = frame.sample_rate, frame.layout.nb_channels
        if (shape := shape or (rate, channels)) != (rate, channels):
            raise ConebenchError("the sample rate or the channel count changes midway")
        for piece in to_float.resample(frame):
            yield rate, piece.to_ndarray().reshape(-1, channels)


def _decode_parts(path: Path) -> Iterator[Any]:
    """Decode concatenated MP3 files separately, since each has its own length, delay and padding."""
    with _open_container(path) as container:
        if container.format.name != "mp3":
            yield from _decode_frames(container)
            return
    for part in split_mp3(path.read_bytes()):
        with av.open(io.BytesIO(part), "r", format="mp3") as container:
            yield from _decode_frames(container)


def _decode_frames(container: Any) -> Iterator[Any]:
    track, format_name = _get_audio_track(container), container.format.name
    track.codec_context.options = {"err_detect": "crccheck+explode"}
    tolerance, expected_time, end, decoded_seconds, last_byte = (
        _TOLERANCE_SECONDS.get(format_name, _DEFAULT_TOLERANCE_SECONDS),
        None,
        0.0,
        0.0,
        0,
    )
    for packet in container.demux():
        if format_name == "mp3" and packet.size and _MP3_FILLER.match(bytes(packet)):
            continue
        last_byte = max(last_byte, (packet.pos or 0) + packet.size)
        if packet.pts is not None:  # Of any track, since the header gives the longest track's length.
            end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream.index != track.index:
            continue
        if packet.is_corrupt and format_name != "wav":
            raise ConebenchError("the file is truncated or damaged: a packet is incomplete")
        for frame in packet.decode():
            if frame.pts is not None:
                if expected_time is not None and frame.time - expected_time > tolerance:
                    gap = frame.time - expected_time
                    raise ConebenchError(
                        f"the file is damaged: {gap:.2f} s are missing at {expected_time:.1f} s"
                    )
                expected_time = frame.time + frame.samples / frame.sample_rate
            decoded_seconds += frame.samples / frame.sample_rate
            yield frame
    # An MP3 has a length header if and only if it has a start delay.
    is_estimated = format_name in _ESTIMATED_LENGTH_FORMATS or (
        format_name == "mp3" and not container.start_time
    )
    header_seconds = 0 if is_estimated else (container.duration or 0) / av.time_base
    if header_seconds - (end := max(end, decoded_seconds)) > tolerance:
        raise ConebenchError(
            f"the file is truncated or damaged: {end:.2f} s of {header_seconds:.2f} s remain"
        )
    # A browser's WebM stores no length, and has no data after its last packet.
    if "webm" in format_name and not header_seconds and container.size - last_byte > _MAX_WEBM_TRAILER_BYTES:
        raise ConebenchError("the file is truncated in the middle of a packet")
