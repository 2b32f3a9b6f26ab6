"""The rooms of an experiment: measured impulse responses from a directory, or simulated ones."""

import functools
import importlib.util
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from conebench.audio.files import load_audio, open_recording, read_valid_header, resample_audio
from conebench.audio.rooms import (
    DRY_RESPONSE,
    find_response_defect,
    measure_rt60,
    simulate_response,
    trim_to_onset,
)
from conebench.data.config import DataConfig
from conebench.data.corpus import get_natural_sort_key
from conebench.data.pairing import index_audio_files
from conebench.data.sources import Source, describe_failure, describe_recording
from conebench.engine.scheduler import Scheduler
from conebench.engine.steps import Failure, Step, map_over_batch
from conebench.errors import ConebenchError
from conebench.fingerprint import compute_digest, derive_seed, hash_array
from conebench.numerics.arrays import Array
from conebench.provenance import DataSourceMetadata, RoomMetadata, serialize_metadata
from conebench.text import format_count, format_list

MAX_RESPONSE_SECONDS = 30
MAX_RESPONSE_COUNT = 5000
"""The driver keeps all responses in memory, and compares each with every other."""
MIN_RT60_SECONDS = 0.1
SIMULATED_TRAINING_ROOM_COUNT = 4
DUPLICATE_CORRELATION = 0.8
"""Two responses are duplicates above this correlation of their spectral ripple, which echoes determine."""
_RIPPLE_BINS = slice(25, 750)
"""100 to 3,000 Hz in bins of 4 Hz. These magnitudes depend on neither the file's rate nor a small delay."""


@dataclass(frozen=True, eq=False)
class Room:
    name: str
    responses: tuple[Array, ...]
    """One for each position in the room, trimmed to its onset."""
    rate: int
    get_training_responses: Callable[[], Sequence[Array]]
    """For a measured room, `responses`. For a simulated one, those of other rooms with the same RT60."""
    is_measured: bool = False
    channel_count: int = 1


def load_rooms(scheduler: Scheduler, config: DataConfig, rate: int) -> tuple[list[Room], list[str]]:
    """Return the rooms, and an input error for each file that cannot be used."""
    if config.rooms.root:
        return _load_measured_rooms(scheduler, Path(config.rooms.root), rate)
    if any(0 < rt60 < MIN_RT60_SECONDS for rt60 in config.rooms.rt60):
        raise ConebenchError(
            f"rooms.rt60={config.rooms.rt60} is not valid. Each value must be 0, for no room, or at least "
            f"{MIN_RT60_SECONDS} s."
        )
    if any(config.rooms.rt60) and not importlib.util.find_spec("pyroomacoustics"):
        raise ConebenchError(
            "rooms.rt60 needs pyroomacoustics. In conebench's folder, run: pip install '.[rooms]'"
        )
    return [_simulate_room(rt60, rate, config.seed) for rt60 in config.rooms.rt60], []


def describe_rooms(rooms: Sequence[Room], root: str | None) -> DataSourceMetadata:
    metadata = {
        room.name: RoomMetadata(
            fingerprint=compute_digest(list(map(hash_array, room.responses))),
            # A measured response ends in recording noise, which would inflate the estimate.
            rt60=None if room.is_measured else round(measure_rt60(room.responses[0], room.rate), 3),
        )
        for room in rooms
    }
    fingerprint = compute_digest(serialize_metadata(metadata))
    return DataSourceMetadata(root=root, fingerprint=fingerprint, rooms=metadata)


def build_room_notes(rooms: Sequence[Room]) -> list[str]:
    names = [room.name for room in rooms if room.channel_count > 1]
    if not names:
        return []
    return [
        f"The first of several channels is used in {format_count(len(names), 'room')}: {format_list(names)}."
    ]


def find_duplicate_rooms(rooms: Sequence[Room]) -> list[tuple[str, str]]:
    """The pairs of room names that share a response, at any level and source rate."""
    names = [room.name for room in rooms for _ in room.responses]
    ripples = [_compute_ripple(response, room.rate) for room in rooms for response in room.responses]
    pairs = np.argwhere(np.triu(np.inner(ripples, ripples), 1) > DUPLICATE_CORRELATION)
    return sorted({(names[i], names[j]) for i, j in pairs if names[i] != names[j]})


def _compute_ripple(response: Array, rate: int) -> Array:
    """The change in log magnitude between adjacent bins, with unit norm."""
    spectrum = np.abs(np.fft.rfft(response, rate // 4))[_RIPPLE_BINS]
    ripple = np.diff(np.log(spectrum + 0.1 * spectrum.mean()))
    return np.asarray(ripple / (np.linalg.norm(ripple) + 1e-30))


def _load_measured_rooms(scheduler: Scheduler, root: Path, rate: int) -> tuple[list[Room], list[str]]:
    """A room is a file, or a directory with one file for each position."""
    paths = index_audio_files(root)
    if len(paths) > MAX_RESPONSE_COUNT:
        raise ConebenchError(
            f"{root} holds {len(paths):,} responses, and the limit is {MAX_RESPONSE_COUNT:,}."
        )
    sources = [describe_recording(open_recording(path)) for path in paths.values()]
    steps = [Step(f"response {source.identity}", load_response, (source, rate)) for source in sources]
    results_by_room, errors = defaultdict(list), []
    for name, source, result in zip(paths, sources, scheduler.compute("rooms", steps), strict=True):
        if isinstance(result, Failure):
            errors.append(describe_failure(source, result))
        else:
            results_by_room[name.split("/")[0]].append(result)
    rooms = []
    for name in sorted(results_by_room, key=get_natural_sort_key):
        responses, channel_counts = zip(*results_by_room[name], strict=True)
        get_responses: Callable[[], list[Array]] = functools.partial(list, responses)
        rooms.append(
            Room(name, responses, rate, get_responses, is_measured=True, channel_count=max(channel_counts))
        )
    return rooms, errors


@map_over_batch
def load_response(source: Source, rate: int) -> tuple[Array, int]:
    """Return the first channel, and the channel count. The mean of spaced microphones is no room response."""
    with source.open_recording() as recording:
        header = read_valid_header(recording)
        if header.frames > MAX_RESPONSE_SECONDS * header.rate:
            raise ConebenchError(
                f"{source} lasts over {MAX_RESPONSE_SECONDS} s, so it is no impulse response. Remove it."
            )
        samples = load_audio(recording, header.rate, channel=0)
    if not samples.any():
        qualifier = " in its first channel" if header.channels > 1 else ""
        raise ConebenchError(f"{source} is silent{qualifier}, so it is no impulse response. Remove it.")
    padded = np.pad(samples, header.rate // 100)
    response = trim_to_onset(resample_audio(padded, header.rate, rate), rate)
    if defect := find_response_defect(response, rate):
        raise ConebenchError(
            f"{source} is not an impulse response: {defect}. Remove it from rooms.root, or deconvolve it "
            "if it is a recorded sweep."
        )
    return response, header.channels


def _simulate_room(rt60: float, rate: int, seed: int) -> Room:
    """Response 0 is tested. The training responses are simulated only when a fit requests them."""

    @functools.cache
    def get_response(index: int) -> Array:
        return simulate_response(rt60, rate, derive_seed(seed, "room", rt60, index)) if rt60 else DRY_RESPONSE

    def get_training_responses() -> list[Array]:
        return [get_response(index + 1) for index in range(SIMULATED_TRAINING_ROOM_COUNT)]

    return Room(f"rt60 {rt60:g} s", (get_response(0),), rate, get_training_responses)
