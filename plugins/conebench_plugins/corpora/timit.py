"""TIMIT: `[data/]{TRAIN,TEST}/DR<n>/<speaker>/<sentence>.WAV`, in upper or lower case."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from conebench.audio.files import load_audio, open_recording
from conebench.errors import ConebenchError
from conebench.interfaces import Utterance
from conebench_plugins.corpora.listing import SpeechLayout, list_matching_files

_RATE = 16000


@dataclass(frozen=True)
class Timit(SpeechLayout):
    """TIMIT, in either case. Copies count once, and the SA sentences are never tested on."""

    pattern = re.compile(r"/DR[1-8]/([MF][A-Z]{3}[0-9])/(S[AIX][0-9]+)(?:\.\w+)+$", re.IGNORECASE)

    def speech(self, root: Path) -> list[Utterance]:
        first: dict[tuple[str, str], Path] = {}
        copies: dict[str, tuple[Path, Path]] = {}
        for path, match in list_matching_files(self.pattern, root):
            if (kept := first.setdefault((match[1].upper(), match[2].upper()), path)) != path:
                copies.setdefault(match.string[: match.start()], (kept, path))
        # A noisy version of the corpus has the same names, so one file in each tree is compared.
        for kept, copy in copies.values():
            if not np.array_equal(
                load_audio(open_recording(kept), _RATE), load_audio(open_recording(copy), _RATE)
            ):
                raise ConebenchError(f"{kept} and {copy} differ. Point speech.root at one version of TIMIT.")
        return [
            Utterance(
                speaker,
                sentence,
                open_recording(path),
                "F" if speaker[0] == "F" else "M",
                testable=not sentence.startswith("SA"),
            )
            for (speaker, sentence), path in first.items()
        ]
