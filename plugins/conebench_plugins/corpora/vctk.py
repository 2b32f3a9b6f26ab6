"""VCTK and VoiceBank: `p225_001.wav` or `p225_001_mic1.flac`, in speakers' folders or in one."""

import re
from dataclasses import dataclass
from pathlib import Path

from conebench.audio.files import open_recording
from conebench.errors import ConebenchError
from conebench.interfaces import Utterance
from conebench_plugins.corpora.listing import (
    SpeechLayout,
    list_matching_files,
    parse_metadata_sexes,
    read_speaker_sexes,
)

_NOISY = re.compile(r"noisy(?:_(?:train|test)set\w*)?", re.IGNORECASE)
_LAST_SHARED_UTTERANCE = 24
"""Utterances up to this number are passages that all speakers read."""


@dataclass(frozen=True)
class Vctk(SpeechLayout):
    """VCTK, or the clean speech of VoiceBank. It takes one microphone, and never tests on shared passages."""

    pattern = re.compile(r"/([^/]*)/((p[0-9]{3}|s5)_[0-9]{3})(_mic[12])?(?:\.\w+)+$", re.IGNORECASE)
    speaker_in_name = r"(?i)(?<![a-z0-9])(p[0-9]{3}|s5)_[0-9]{3}(?![0-9])"
    aliases = ("voicebank",)

    def speech(self, root: Path) -> list[Utterance]:
        files = list_matching_files(self.pattern, root)
        clean = [(path, match) for path, match in files if not _NOISY.fullmatch(match[1])]
        if files and not clean:
            raise ConebenchError(f"{root} holds only VoiceBank's noisy speech. Point at a clean folder.")
        # speaker-info.txt lies beside wav48, and its first release leaves the p out of speakers' names.
        parents = sorted({Path(match.string).parent for _, match in clean})
        directories = dict.fromkeys(
            directory for parent in parents for directory in (parent.parent.parent, parent.parent, parent)
        )
        metadata_paths = (directory / "speaker-info.txt" for directory in directories)
        metadata_sexes, csv_sexes = (
            parse_metadata_sexes(metadata_paths, r"^p?(s?[0-9]+)\s+[0-9]+\s+([FM])\s"),
            read_speaker_sexes(root),
        )
        mic1_names = {match[2].lower() for _, match in clean if (match[4] or "").lower() == "_mic1"}
        utterances = []
        for path, match in clean:
            name, speaker = match[2].lower(), match[3].lower()
            if (match[4] or "").lower() != "_mic2" or name not in mic1_names:
                sex = csv_sexes.get(speaker) or metadata_sexes.get(speaker.removeprefix("p"))
                testable = int(name[-3:]) > _LAST_SHARED_UTTERANCE
                utterances.append(Utterance(speaker, name, open_recording(path), sex, testable=testable))
        return utterances
