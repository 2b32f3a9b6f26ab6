"""The fallback layout, for any directory that no other layout recognises."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from conebench.audio.files import open_recording
from conebench.data.sheets import normalize_unicode
from conebench.errors import ConebenchError
from conebench.interfaces import Noise, Utterance
from conebench_plugins.corpora.listing import (
    build_utterances,
    get_stem,
    list_original_files,
    match_path,
    read_speaker_sexes,
)

MICROPHONE_PATTERN = re.compile(r"/([^/]+)/ch([0-9]{2})\.\w+$", re.IGNORECASE)


@dataclass(frozen=True)
class Folder:
    """A folder for each speaker; a file or a folder for each noise."""

    priority = 0

    def recognises(self, root: Path) -> bool:
        return root.is_dir()

    def speech(self, root: Path) -> list[Utterance]:
        files = list_original_files(root)
        if root_files := [path for path in files if path.parent == root]:
            raise ConebenchError(
                f"{root_files[0]} belongs to no speaker. Give each speaker a folder under speech.root, "
                "or list the files in a manifest."
            )
        return build_utterances(
            ((path.parts[len(root.parts)], path) for path in files), read_speaker_sexes(root)
        )

    def noises(self, root: Path) -> list[Noise]:
        files = list_original_files(root)
        scenes = Counter(path.parent for path in files if match_path(MICROPHONE_PATTERN, path))
        if multichannel_scenes := [scene for scene, microphones in scenes.items() if microphones > 1]:
            raise ConebenchError(
                f"{multichannel_scenes[0]} seems to hold several microphones on one scene, and joining them "
                "would put training noise into the test. Set noise.layout=demand, or list the files in a "
                "manifest."
            )
        return group_noises(files, root)


def group_noises(files: Iterable[Path], root: Path) -> list[Noise]:
    """A noise for each file in the root, and one for all the files under each subdirectory."""
    members = defaultdict(list)
    first_paths: dict[tuple[Path, str], Path] = {}
    for path in files:
        if (duplicate := first_paths.setdefault((path.parent, get_stem(path)), path)) != path:
            raise ConebenchError(f"{duplicate} and {path} seem to be one noise twice. Keep one of them.")
        top = path.parts[len(root.parts)]
        members[top, get_stem(path) if path.parent == root else normalize_unicode(top)].append(
            open_recording(path)
        )
    return [Noise(name, tuple(recordings)) for (_, name), recordings in members.items()]
