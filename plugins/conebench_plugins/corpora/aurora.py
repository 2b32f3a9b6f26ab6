"""Aurora-2: `SPEECHDATA/TRAIN/CLEAN/FAK_1B.08` and `TEST{A,B,C}/CLEAN<n>/`, with no headers."""

import re
import string
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np

from conebench.audio.formats import FileRecording, Header
from conebench.errors import ConebenchError
from conebench.interfaces import Array, Utterance
from conebench_plugins.corpora.listing import SpeechLayout, list_matching_files

ByteOrder = Literal["big", "little"]

_NOISY = re.compile(r"N[0-9]+_SNR-?[0-9]+", re.IGNORECASE)
_RATE = 8000
_FULL_SCALE = np.float32(32768)
_DTYPES = {"big": ">i2", "little": "<i2"}
_PRINTABLE_BYTES = string.printable.encode()
_TEXT_PROBE_BYTE_COUNT = 1024
_BYTE_ORDER_PROBE_SAMPLE_COUNT = 10 * _RATE
_MIN_ROUGHNESS_RATIO = 2
"""Swapped bytes give loud white noise, whose differences between samples far exceed those of speech."""


@dataclass(frozen=True)
class HeaderlessFile(FileRecording):
    """A `.08` file: 16-bit speech at 8 kHz. If `byte_order` is None, it is detected from the samples."""

    byte_order: ByteOrder | None = None

    def header(self) -> Header:
        if (size := self.get_valid_size()) % 2:
            raise ConebenchError("the file is truncated in the middle of a sample")
        with self.path.open("rb") as file:
            if all(byte in _PRINTABLE_BYTES for byte in file.read(_TEXT_PROBE_BYTE_COUNT)):
                raise ConebenchError("the file is text, not audio")
        if self.byte_order is None:
            self._detect_byte_order()  # An ambiguous file is reported with the other bad headers.
        return Header(_RATE, size // 2)

    def read(self) -> Array:
        dtype = _DTYPES[self.byte_order or self._detect_byte_order()]
        return np.fromfile(self.path, dtype).reshape(-1, 1) / _FULL_SCALE

    def _detect_byte_order(self) -> ByteOrder:
        samples = np.fromfile(self.path, _DTYPES["big"], count=_BYTE_ORDER_PROBE_SAMPLE_COUNT)
        big_roughness, little_roughness = (
            np.abs(np.diff(candidate.astype(np.int32))).sum() for candidate in (samples, samples.byteswap())
        )
        if max(big_roughness, little_roughness) < _MIN_ROUGHNESS_RATIO * min(big_roughness, little_roughness):
            raise ConebenchError(
                "the file has no header, and resembles speech in neither byte order; "
                "give its corpus layout the option byte_order, big or little"
            )
        return "big" if big_roughness <= little_roughness else "little"


@dataclass(frozen=True)
class Aurora(SpeechLayout):
    """The clean speech of Aurora-2. Each file's byte order is found, unless it is given."""

    byte_order: ByteOrder | None = None

    readers: ClassVar = {".08": HeaderlessFile}
    pattern = re.compile(r"/([^/]*)/(([MF][A-Z]+)_\w+)\.08$", re.IGNORECASE)

    def speech(self, root: Path) -> list[Utterance]:
        files = list_matching_files(self.pattern, root)
        # The sets repeat utterances. TESTA sorts before TESTC, which uses a different filter.
        first: dict[tuple[str, str], Path] = {}
        for path, match in files:
            if not _NOISY.fullmatch(match[1]):
                first.setdefault((match[3].upper(), match[2].upper()), path)
        if files and not first:
            raise ConebenchError(f"{root} holds only Aurora-2's noisy speech. Point at its CLEAN folders.")
        return [
            Utterance(speaker, name, HeaderlessFile(path, self.byte_order), "F" if speaker[0] == "F" else "M")
            for (speaker, name), path in first.items()
        ]
