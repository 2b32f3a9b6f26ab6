"""LibriSpeech: `[LibriSpeech/]<subset>/<speaker>/<chapter>/<speaker>-<chapter>-<n>.flac`."""

import re
from dataclasses import dataclass
from pathlib import Path

from conebench.audio.files import open_recording
from conebench.downloads import Download
from conebench.interfaces import Utterance
from conebench_plugins.corpora.listing import (
    SpeechLayout,
    get_stem,
    list_matching_files,
    parse_metadata_sexes,
    read_speaker_sexes,
)


def _build_download(name: str, subset: str, checksum: str) -> Download:
    return Download(
        name,
        "speech",
        "https://www.openslr.org/resources/12",
        {f"{subset}.tar.gz": checksum},
        f"This is the {subset} subset. LibriSpeech (Panayotov, Chen, Povey and Khudanpur, 2015) is licensed "
        "under CC BY 4.0: credit it wherever you use it. See https://www.openslr.org/12.",
        f"LibriSpeech/{subset}",
    )


@dataclass(frozen=True)
class LibriSpeech(SpeechLayout):
    """LibriSpeech, whole or one subset, with the sexes in its SPEAKERS.TXT."""

    pattern = re.compile(r"/([0-9]+)/([0-9]+)/\1-\2-[0-9]+(?:\.\w+)+$")
    speaker_in_name = r"(?<![0-9])([0-9]+)-[0-9]+-[0-9]{4}(?![0-9])"
    downloads = (
        _build_download(
            "librispeech", "test-clean", "39fde525e59672dc6d1551919b1478f724438a95aa55f874b576be21967e6c23"
        ),
        _build_download(
            "librispeech-dev", "dev-clean", "76f87d090650617fca0cac8f88b9416e0ebf80350acb97b343a85fa903728ab3"
        ),
    )

    def speech(self, root: Path) -> list[Utterance]:
        files = list_matching_files(self.pattern, root)
        subsets = sorted({match.string[: match.start()] for _, match in files})
        metadata_paths = (
            directory / "SPEAKERS.TXT"
            for subset in map(Path, subsets)
            for directory in (subset.parent, subset)
        )
        sexes = parse_metadata_sexes(metadata_paths, r"^([0-9]+) *\| *([FM]) *\|") | read_speaker_sexes(root)
        return [
            Utterance(match[1], get_stem(path), open_recording(path), sexes.get(match[1]))
            for path, match in files
        ]
