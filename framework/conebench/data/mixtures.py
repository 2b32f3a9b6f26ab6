"""Descriptions of a mixed set's signals, and the stages that compute their samples."""

import functools
from dataclasses import dataclass
from typing import Literal, NamedTuple

from conebench import contract
from conebench.audio.mixing import mix_at_snr, pick_segment_offset
from conebench.audio.rooms import apply_response, get_early_response
from conebench.data.clips import Clip
from conebench.data.noises import NoiseAudio
from conebench.engine.steps import Step, Storage, map_over_batch
from conebench.errors import ConebenchError, FatalError, Unscorable, format_error
from conebench.fingerprint import compute_digest, derive_seed
from conebench.interfaces import Array, Scene
from conebench.plugin import Plugin
from conebench.repeatability import RepeatabilityCheck

DECODE_CACHE_SIZE = 100
"""The number of decoded utterances that a worker caches. Trials are ordered to reuse them."""
_decoded_speech: dict[str, Array] = {}


class ImpulseResponse(NamedTuple):
    samples: Array
    digest: str


@dataclass(frozen=True, eq=False, slots=True)
class ReferenceSignal:
    """The speech, with its early reflections if it is in a room."""

    speech: Clip
    response: ImpulseResponse | None
    error = None

    def build_step(self) -> Step:
        dry = _build_speech_step(self.speech)
        if self.response is None:
            return dry
        key = compute_digest(dry.key, self.response.digest, "early")
        return Step(key, add_early_reflections, (dry, self.response.samples, self.speech.rate))


class MixingRecipe(NamedTuple):
    """The mixing parameters that do not depend on the SNR or the condition."""

    speech: Clip
    noise: NoiseAudio
    segment_seed: int
    level: Literal["power", "p56"]
    digest: str


@dataclass(frozen=True, eq=False, slots=True)
class MixedSignal:
    """The noisy signal: the speech in its room, then the noise, then each degradation."""

    recipe: MixingRecipe
    response: ImpulseResponse | None
    snr_db: float
    chain: tuple[Plugin, ...]
    seed: int
    error = None

    @property
    def key(self) -> str:
        """The cache key of the mixture before any degradation."""
        return compute_digest(self.recipe.digest, self.response and self.response.digest, self.snr_db)

    @property
    def is_additive(self) -> bool:
        """Whether it is exactly the speech plus noise."""
        return self.response is None and not self.chain

    def build_step(self) -> Step:
        speech, noise, segment_seed, level, _ = self.recipe
        response = None if self.response is None else self.response.samples
        inputs = _build_speech_step(speech), response, noise, segment_seed, self.snr_db, speech.rate, level
        step = Step(self.key, mix_signals, inputs)
        for index, plugin in enumerate(self.chain):
            seed = derive_seed(self.seed, index)
            arguments = step, speech.rate, seed, str(speech.source)
            step = Step(
                compute_digest(step.key, plugin.key, seed),
                degrade_signal,
                arguments,
                plugin,
                Storage.EVICTABLE,
            )
        return step


def _build_speech_step(speech: Clip) -> Step:
    return Step(speech.digest, load_speech, (speech,))


@map_over_batch
def load_speech(clip: Clip) -> Array:
    if clip.digest not in _decoded_speech:
        if len(_decoded_speech) >= DECODE_CACHE_SIZE:
            del _decoded_speech[next(iter(_decoded_speech))]
        _decoded_speech[clip.digest] = clip.load_samples()
    return _decoded_speech[clip.digest]


@map_over_batch
def add_early_reflections(speech: Array, response: Array, rate: int) -> Array:
    return apply_response(speech, get_early_response(response, rate))


@map_over_batch
def mix_signals(
    speech: Array,
    response: Array | None,
    noise: NoiseAudio,
    segment_seed: int,
    snr_db: float,
    rate: int,
    level: Literal["power", "p56"],
) -> Array:
    test_noise = noise.load_test_segment()
    try:
        offset = pick_segment_offset(test_noise, len(speech), segment_seed)
        reverberant = speech if response is None else apply_response(speech, response)
        return mix_at_snr(
            clean=reverberant,
            noise=test_noise[offset : offset + len(speech)],
            snr_db=snr_db,
            rate=rate,
            level=level,
        )
    except ConebenchError as error:
        raise Unscorable(str(error)) from None


@map_over_batch
def degrade_signal(plugin: Plugin, noisy: Array, rate: int, seed: int, speech_name: str) -> Array:
    """An exception stops the run, since the test set would silently lose the affected trials."""

    def compute_outputs() -> list[Array]:
        try:
            return [
                contract.call_degradation(plugin.get_instance(), Scene(noisy=noisy, rate=rate, seed=seed))
            ]
        except (Exception, SystemExit) as error:
            raise FatalError(f"The {plugin.label} failed on {speech_name}: {format_error(error)}") from error

    if plugin.is_trusted:
        return compute_outputs()[0]
    create_check = functools.partial(RepeatabilityCheck, plugin.label, "Draw from scene.seed.")
    return plugin.get_or_create("repeatability", create_check).call(compute_outputs, seed)[0]
