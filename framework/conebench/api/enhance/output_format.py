"""The container and the sample format in which an enhanced file is written."""

import os
from pathlib import Path
from typing import NamedTuple

import soundfile

from conebench.audio.files import AudioFile, open_recording
from conebench.errors import ConebenchError

CONTAINERS = {
    **{f".{name.lower()}": name for name in soundfile.available_formats() if name not in ("RAW", "SD2")},
    **{".wave": "WAV", ".bwf": "WAV", ".aif": "AIFF", ".aifc": "AIFF", ".snd": "AU", ".sph": "NIST"},
    **{".sf": "IRCAM", ".oga": "OGG", ".opus": "OGG"},
}
"""The extensions that can be written, with libsndfile's name for each format."""
_LOSSY_SUBTYPES = {".opus": "OPUS", ".mp3": "MPEG_LAYER_III"}


class FileFormat(NamedTuple):
    container: str
    """Empty for an input that libsndfile cannot read."""
    subtype: str
    """The sample format or the codec."""
    notes: tuple[str, ...] = ()
    """What the output loses of the input."""


def select_output_format(source: Path, target: Path) -> FileFormat:
    """The format of `source`, as far as the extension of `target` allows."""
    original = _read_format(source)
    suffix = target.suffix.lower()
    is_writable = original.subtype in soundfile.available_subtypes() and not original.subtype.startswith(
        "MPEG"
    )
    if original.container and is_writable and source.suffix.lower() == suffix:
        container, subtype = original.container, original.subtype
    elif suffix in _LOSSY_SUBTYPES:
        container, subtype = CONTAINERS[suffix], _LOSSY_SUBTYPES[suffix]
    elif suffix in CONTAINERS:
        container = CONTAINERS[suffix]
        choices = [
            original.subtype if is_writable else "PCM_24",
            "PCM_24",
            soundfile.default_subtype(container),
        ]
        subtype = next(choice for choice in choices if soundfile.check_format(container, choice))
    else:
        raise ConebenchError(
            f"{target.name} has the extension of no audio format that can be written; use .wav or .flac"
        )
    notes = list(original.notes)
    if subtype != original.subtype:
        notes.append(
            f"the output was written as {container}, and its {original.subtype} samples became {subtype}"
        )
    if container in ("OGG", "MP3"):
        notes.append("the output was encoded with loss; to avoid that, use the extension .wav or .flac")
    return FileFormat(container, subtype, tuple(notes))


def _read_format(source: Path) -> FileFormat:
    if not isinstance(open_recording(source), AudioFile):
        return FileFormat("", "PCM_16")
    try:
        with soundfile.SoundFile(os.fsencode(source)) as file:
            return FileFormat(file.format, file.subtype)
    except (soundfile.LibsndfileError, TypeError):
        from conebench.audio.ffmpeg import describe_container

        codec, has_video = describe_container(source)
        return FileFormat(
            "", codec, ("only the audio track was written, without the video",) if has_video else ()
        )
