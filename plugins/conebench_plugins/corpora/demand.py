"""DEMAND: `<NAME>/ch01.wav` to `ch16.wav`, sixteen microphones on one scene."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from conebench.audio.files import Recording, open_recording
from conebench.data.sheets import normalize_unicode
from conebench.errors import ConebenchError
from conebench.interfaces import Noise
from conebench_plugins.corpora.folder import MICROPHONE_PATTERN, Folder, group_noises
from conebench_plugins.corpora.listing import (
    compute_match_fraction,
    list_original_files,
    match_path,
    select_best_copies,
)

_RATE_SUFFIX = re.compile(r"[-_ ]?(?:16|48)k(?:hz)?$", re.IGNORECASE)


@dataclass(frozen=True)
class Demand(Folder):
    """DEMAND: one microphone of each scene, at its highest rate. Other noises are as in a plain folder."""

    channel: int = 1

    priority = 10

    def recognises(self, root: Path) -> bool:
        return compute_match_fraction(MICROPHONE_PATTERN, root) > 0

    def noises(self, root: Path) -> list[Noise]:
        scenes: dict[tuple[Path, str], dict[int, Path]] = defaultdict(dict)
        others = []
        for path in list_original_files(root):
            if match := match_path(MICROPHONE_PATTERN, path):
                scenes[path.parent, normalize_unicode(match[1])].setdefault(int(match[2]), path)
            else:
                others.append(path)
        copies: dict[str, dict[Recording, str]] = defaultdict(dict)
        for (directory, name), channels in scenes.items():
            if self.channel not in channels:
                raise ConebenchError(
                    f"{directory} has no channel {self.channel}. Set noise.options.channel to one of: "
                    f"{', '.join(map(str, channels))}."
                )
            copies[_RATE_SUFFIX.sub("", name).casefold()][open_recording(channels[self.channel])] = name
        # If both archives are present, DKITCHEN_16k and DKITCHEN_48k are the scene DKITCHEN.
        return group_noises(others, root) + [
            Noise(
                _RATE_SUFFIX.sub("", names[recording]) if len(names) > 1 else names[recording], (recording,)
            )
            for names in copies.values()
            for recording in select_best_copies(list(names), lambda _, rate: rate)
        ]
