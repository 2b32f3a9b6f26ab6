"""Checking, without decoding, that a file holds as much audio as its header declares.

The decoders raise no error when a file holds less, and libsndfile stops early when it holds more.
"""

import os
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

import soundfile

from conebench.errors import ConebenchError

# A program that writes to a pipe cannot go back to fill in the length, and leaves one at least this large.
_UNKNOWN_BYTES = 0x7F000000
_UNKNOWN_FRAMES = 2**63 - 1
_LOGGED_SIZES = re.compile(r"^ *(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)", re.M)
_TRUNCATED_MESSAGE = "the file is truncated: the data ends before the declared length"
_BIT_REVERSAL_TABLE = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))

_OGG_END_OF_STREAM = 4

_MP3_SYNC = re.compile(rb"\xff[\xe2-\xe7\xf2-\xf7\xfa-\xff]")
_MAX_MP3_FRAME_BYTES = 1441
_ID3V2_HEADER = re.compile(rb"ID3[\2-\4]\0[\0-\xff]([\0-\x7f]{4})")
# The lowest two flags say that a count of frames and then a count of bytes follow.
_XING_BYTE_COUNT = re.compile(rb".{13,38}?(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f].{4}(.{4})", re.DOTALL)
_MP3_PART_START = re.compile(
    # An ID3v2 tag; a length header; or the first frame after an ID3v1 or APE tag.
    rb"%b|%b..(?:..)?\0{7,32}(?:Xing|Info|VBRI)|(?:TAG.{125}|APETAGEX.{24})(?P<frame>%b)"
    % (_ID3V2_HEADER.pattern, _MP3_SYNC.pattern, _MP3_SYNC.pattern),
    re.DOTALL,
)


def has_true_length(file: BinaryIO, sound: soundfile.SoundFile | None) -> bool:
    """Whether libsndfile, if it opened the file as `sound`, reads all of it. Raises if audio is missing."""
    size, start = os.fstat(file.fileno()).st_size, file.read(1024)
    has_length = (
        sound is not None and sound.frames != _UNKNOWN_FRAMES and not sound.subtype.startswith("MPEG")
    )
    if start.startswith(b"OggS"):
        return _count_ogg_streams(file) == 1 and has_length
    if start.startswith(b"RIFF") and start[8:12] == b"WAVE":
        end = _find_wav_data_end(file)
        has_length = has_length and not (end < size and _has_trailing_audio(file, end, size))
        is_complete = not size < end < _UNKNOWN_BYTES
    elif sound is None or not has_length or sound.format == "RAW":
        return False
    elif sound.format == "FLAC":  # The check is expensive, and decoding detects it too: see `check_flac_end`.
        is_complete = True
    elif sound.format == "NIST":
        declared = re.search(rb"sample_count -i (\d+)", start)
        is_complete = not declared or int(declared[1]) <= sound.frames
    else:  # For rarer formats, use libsndfile's log. It is too short for a size after long metadata.
        sizes = _LOGGED_SIZES.findall(sound.extra_info)
        is_complete = not any(int(actual) < int(declared) < _UNKNOWN_BYTES for declared, actual in sizes)
    if not is_complete:
        raise ConebenchError(_TRUNCATED_MESSAGE)
    return has_length


def check_flac_end(sound: soundfile.SoundFile) -> None:
    """Raise unless the last frame can be read. This moves the read position of `sound`."""
    with suppress(soundfile.LibsndfileError):
        sound.seek(sound.frames - 1)
        if len(sound.read(1)):
            return
    raise ConebenchError(_TRUNCATED_MESSAGE)


def split_mp3(content: bytes) -> Iterator[bytes]:
    """Yield each file concatenated into `content`. Raises if one is shorter than its header states."""
    start = 0
    while start < len(content):
        audio_start = start
        while tag := _ID3V2_HEADER.match(content, audio_start):
            # The tag's size has four digits of seven bits.
            audio_start = tag.end() + sum(digit << 7 * (3 - index) for index, digit in enumerate(tag[1]))
        end = len(content)
        if boundary := _MP3_PART_START.search(content, audio_start + 1):
            end = boundary.start("frame") if boundary["frame"] else boundary.start()
        header = _XING_BYTE_COUNT.match(content, audio_start, end)
        stated_end = audio_start + (int.from_bytes(header[1]) if header else 0)
        if stated_end > end:
            raise ConebenchError(_TRUNCATED_MESSAGE)
        # A file with no tag or header may follow. One surplus frame may be the header, left out of the count.
        if audio_start < stated_end < end - _MAX_MP3_FRAME_BYTES and _MP3_SYNC.match(content, stated_end):
            end = stated_end
        if _MP3_SYNC.search(content, audio_start, end):
            yield content[start:end]
        start = end


def _find_wav_data_end(file: BinaryIO) -> int:
    file.seek(12)
    while len(chunk := file.read(8)) == 8:
        name, size = struct.unpack("<4sI", chunk)
        if name == b"data":
            return file.tell() + int(size)
        file.seek(size + size % 2, os.SEEK_CUR)
    return _UNKNOWN_BYTES


def _has_trailing_audio(file: BinaryIO, end: int, size: int) -> bool:
    """Whether the bytes after `end` are not a chunk, tag or padding, as when a recording was interrupted."""
    file.seek(end)
    start = file.read(9)
    chunk = re.match(rb"\0?[\w ]{4}(.{4})", start, re.DOTALL)
    if (chunk and int.from_bytes(chunk[1], "little") < size - end) or re.match(rb"\0?(ID3|TAG|APET)", start):
        return False
    return any(block.strip(b"\0") for block in iter(lambda: file.read(1 << 16), b""))


def _count_ogg_streams(file: BinaryIO) -> int:
    """Also validates each page, since both decoders skip a bad one and treat a lost start as a delay."""
    next_page_numbers: dict[int, int] = {}
    stream_count = file.seek(0)
    while len(head := file.read(27)) == 27 and head.startswith(b"OggS"):
        flags, serial, number, checksum, count = struct.unpack("<5xB8xII4sB", head)
        body = (sizes := file.read(count)) + file.read(sum(sizes))
        if len(body) < count + sum(sizes):
            raise ConebenchError(_TRUNCATED_MESSAGE)
        # Ogg's checksum is zlib's with the bits of each byte in reverse, and without its inversions.
        crc = (
            ~zlib.crc32((head[:22] + bytes(4) + head[26:] + body).translate(_BIT_REVERSAL_TABLE), 2**32 - 1)
            % 2**32
        )
        stream_count += serial not in next_page_numbers
        if (
            next_page_numbers.pop(serial, number) != number
            or crc.to_bytes(4).translate(_BIT_REVERSAL_TABLE) != checksum
        ):
            raise ConebenchError("the file is damaged: an Ogg page is missing or fails its checksum")
        if not flags & _OGG_END_OF_STREAM:
            next_page_numbers[serial] = number + 1
    if next_page_numbers or not stream_count:
        raise ConebenchError("the file is truncated or damaged: the data ends before the last Ogg page")
    return stream_count
