"""NOISEX-92: fifteen noises at 19,980 Hz, as WAV or as MATLAB files."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from conebench.audio.files import Recording, open_recording
from conebench.audio.formats import FileRecording, Header
from conebench.downloads import Download
from conebench.errors import ConebenchError
from conebench.interfaces import Array, Noise
from conebench_plugins.corpora.folder import Folder
from conebench_plugins.corpora.listing import (
    compute_match_fraction,
    get_stem,
    list_original_files,
    select_best_copies,
)

NOISEX_RATE = 19980
NOISEX_NAMES = (
    *("babble", "buccaneer1", "buccaneer2", "destroyerengine", "destroyerops", "f16", "factory1", "factory2"),
    *("hfchannel", "leopard", "m109", "machinegun", "pink", "volvo", "white"),
)
_PATTERN = re.compile(rf"/(?:{'|'.join(NOISEX_NAMES)})(?:\.\w+)+$", re.IGNORECASE)
_RATE_VARIABLE = re.compile(r"fs|sr|rate|sampl(e|ing)_?rate", re.IGNORECASE)
_MIN_RATE, _MAX_RATE = 1000, 1_000_000
"""A value outside this range is not in Hz."""
_FULL_SCALE = np.float32(32768)
_MAX_UNIT_SCALE_PEAK = 16
"""Float samples with a higher peak are on the 16-bit scale. Otherwise full scale is 1."""


@dataclass(frozen=True)
class MatlabFile(FileRecording):
    """A MATLAB 5 file of one vector. A scalar variable such as `fs` takes precedence over `rate`."""

    rate: int | None = None
    """None is valid only for a file that stores its rate, or whose name is in `NOISEX_NAMES`."""

    def header(self) -> Header:
        rate, samples = self._load()  # Truncation shows only when the whole file is read.
        return Header(rate, len(samples))

    def read(self) -> Array:
        return self._load()[1]

    def _load(self) -> tuple[int, Array]:
        name, vector, rate = self._read_variables()
        samples = vector.reshape(-1, 1).astype(np.float32)
        has_integers = (samples == samples.round()).all()
        if rate is None:
            stem = self.path.stem.lower()
            has_noisex_content = has_integers or name.lower() == stem
            if not (has_noisex_content and (self.rate or stem in NOISEX_NAMES)):
                raise ConebenchError("the file stores no rate; add the variable fs, or save it as WAV")
            rate = self.rate or NOISEX_RATE
        if not _MIN_RATE <= rate <= _MAX_RATE:
            raise ConebenchError(f"the file's rate, {rate:g}, is not in Hz; save it as WAV")
        if has_integers or np.abs(samples).max() > _MAX_UNIT_SCALE_PEAK:
            samples = samples / _FULL_SCALE
        return round(rate), samples

    def _read_variables(self) -> tuple[str, Array, float | None]:
        """Return the vector's name, the vector, and the stored rate if there is one."""
        from scipy.io import loadmat

        self.get_valid_size()
        with self.path.open("rb") as file:
            try:
                variables = {
                    name: value for name, value in loadmat(file).items() if not name.startswith("__")
                }
            except Exception as error:
                raise ConebenchError(f"the file is truncated, or not a MATLAB 5 file ({error})") from error
        are_vectors = all(
            array.dtype.kind in "iuf" and array.size == max(array.shape) for array in variables.values()
        )
        rates = [variables.pop(name) for name in list(variables) if _RATE_VARIABLE.fullmatch(name)]
        if len(variables) != 1 or not are_vectors or sum(rate.size for rate in rates) > 1:
            raise ConebenchError("the file must hold one vector and optionally its rate, fs; save it as WAV")
        [(name, vector)] = variables.items()
        return name, vector, rates[0].item() if rates else None


@dataclass(frozen=True)
class Noisex(Folder):
    """NOISEX-92: a noise for each file, at any depth. Of its copies, the nearest to the original counts."""

    mat_rate: int = NOISEX_RATE

    priority = 10
    readers: ClassVar = {".mat": MatlabFile}
    downloads = (
        Download(
            "noisex",
            "noise",
            "https://spib.linse.ufsc.br/data/noise",
            {f"{name}.mat": None for name in NOISEX_NAMES},
            "NOISEX-92 (Varga and Steeneken, 1993) comes from the Signal Processing Information Base. "
            "conebench knows of no open licence for it: read the terms at https://spib.linse.ufsc.br before "
            "you use it or pass it on. No checksums are published, so files are only checked to be whole.",
        ),
    )

    def __post_init__(self) -> None:
        if self.mat_rate < 1:
            raise ValueError("mat_rate must be at least 1")

    def recognises(self, root: Path) -> bool:
        return compute_match_fraction(_PATTERN, root) == 1

    def noises(self, root: Path) -> list[Noise]:
        copies: dict[str, list[Recording]] = defaultdict(list)
        for path in list_original_files(root):
            is_matlab = path.suffix.lower() == ".mat"
            copies[get_stem(path).lower()].append(
                MatlabFile(path, self.mat_rate) if is_matlab else open_recording(path)
            )

        def rank_copy(recording: Recording, rate: int) -> tuple[int, bool, int]:
            """Prefer the widest bandwidth, then a MATLAB file to its conversions, then the lowest rate."""
            return min(rate, NOISEX_RATE), isinstance(recording, MatlabFile), -rate

        return [
            Noise(name, (one,))
            for name, files in copies.items()
            for one in select_best_copies(files, rank_copy)
        ]
