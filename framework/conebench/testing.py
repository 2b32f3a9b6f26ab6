"""Conformance checks for plugins. Each takes an instance, and raises `AssertionError` with the cause.

A message has no subject, since the subject is always the plugin under test. For example:

    def test_my_measure():
        conebench.testing.check_measure(MyMeasure())
"""

import copy
import functools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from conebench import contract
from conebench.audio.alignment import estimate_alignment
from conebench.audio.files import read_valid_headers, resample_audio
from conebench.errors import ConebenchError, Unscorable
from conebench.interfaces import (
    Adaptation,
    Analysis,
    Array,
    Corpus,
    Degradation,
    Dictionary,
    Enhancer,
    Mapping,
    Measure,
    Metric,
    Mixture,
    Pair,
    Scene,
    Score,
    Selector,
    Trainable,
    Training,
)
from conebench.numerics.nmf import Nmf

_RATE = 16000
_ANALYSIS = Analysis(nmf=Nmf(rank=8, iterations=30))
_BATCH_SECONDS = (1.25, 3.0, 2.0)
_BATCH_TOLERANCE = 1e-3
"""How far a result in a batch may be from a single call's, relative to its peak."""
_MAX_DELAY_MS = 1
"""A filter's phase response can shift the estimated delay by a few samples."""
_PEAK_RANGE = (1e-3, 10)
"""The input peaks below 1, so an output outside this range is silent or has an integer scale."""
_UNALIGNED_LENGTH = 20011
"""A prime number of samples, which is a multiple of no hop size."""
_SHORT_CLIP_LENGTH = 10


def check_measure(measure: Measure) -> None:
    """It must be deterministic, ignore the atoms' order, and prefer the true noise by `higher_is_alike`."""
    _assert_true(isinstance(getattr(measure, "higher_is_alike", None), bool), "must declare higher_is_alike")
    noisy = 0.2 * _generate_speech(0) + _generate_noise(0)
    spectrogram, atoms = _ANALYSIS.features(noisy), _ANALYSIS.learn([noisy], 0).atoms
    speech, matching_noise, other_noise = (
        _ANALYSIS.learn([signal], 0).atoms
        for signal in (_generate_speech(1), _generate_noise(1), _generate_noise(1, centre_hz=6000))
    )

    def compute_affinity(noise: Array, order: slice = slice(None)) -> float:
        originals = [spectrogram, atoms[:, order], speech[:, order], noise[:, order]]
        copies = [array.copy() for array in originals]
        mixture_dictionary, speech_dictionary, member = (Dictionary(array, _ANALYSIS) for array in copies[1:])
        mixture = Mixture(spectrogram=copies[0], dictionary=mixture_dictionary, speech=speech_dictionary)
        result = contract.call_measure(measure, mixture, member)
        _assert_true(
            all(map(np.array_equal, originals, copies)),
            "modifies its input, which is shared by all members of the pool",
        )
        return result

    matching, other = (
        _assert_deterministic(lambda: compute_affinity(matching_noise)),
        _assert_deterministic(lambda: compute_affinity(other_noise)),
    )
    reordered = compute_affinity(matching_noise, slice(None, None, -1))
    _assert_true(
        np.isclose(reordered, matching, rtol=1e-3, atol=1e-6), "the result depends on the order of the atoms"
    )
    prefers_matching = matching > other if measure.higher_is_alike else matching < other
    _assert_true(
        prefers_matching,
        f"prefers a dissimilar noise to the true one: is higher_is_alike={measure.higher_is_alike} inverted?",
    )


def check_selector(selector: Selector) -> None:
    """It must return valid indices, including that of a member that every measure ranks first."""
    rng = np.random.default_rng(0)
    for measure_count, member_count in ((1, 2), (1, 14), (4, 14)):
        for best_index in (0, member_count - 1):
            affinities = rng.random((measure_count, member_count))
            affinities[:, best_index] = 2
            indices = _assert_deterministic(functools.partial(contract.call_selector, selector, affinities))
            _assert_true(
                best_index in indices,
                f"returned {indices.tolist()}, which omits {best_index}, the best member by every measure",
            )


def check_mapping(mapping: Mapping) -> None:
    """It must deterministically return non-negative atoms, from clean frames and from noisy ones."""
    independent, noise = (
        _ANALYSIS.learn([signal], 0).atoms for signal in (_generate_speech(1), _generate_noise(1))
    )
    tilts = (
        np.linspace(0.5, 1.5, len(independent), dtype=np.float32)[:, None] ** np.arange(-1, 2)[:, None, None]
    )

    def adapt_atoms(samples: Array, frame_count: int, noisy: bool) -> Array:
        adaptation = Adaptation(
            independent=Dictionary(independent.copy(), _ANALYSIS),
            clusters=(tilts * independent).astype(np.float32),
            frames=_ANALYSIS.features(samples)[:, 25 : 25 + frame_count],
            noisy=noisy,
            noise=Dictionary(noise.copy(), _ANALYSIS) if noisy else None,
        )
        return contract.call_mapping(mapping, adaptation)

    _assert_deterministic(lambda: adapt_atoms(_generate_speech(0), 10, False))
    _assert_deterministic(lambda: adapt_atoms(_generate_speech(0) + _generate_noise(0), 200, True))


def check_enhancer(enhancer: Enhancer | Trainable, *, channel_count: int = 2) -> None:
    """Given only its `needs`, it must return finite floats of the input's length, repeatably and undelayed.

    A `multichannel` one gets `channel_count` channels. One with `process_batch` must return for a batch
    what it returns for single scenes.

    A trainable one is first fitted, on a few seconds of audio, so give it few steps. Its model must load
    from a copy of the directory, in another instance.
    """
    if not _call_or_fail(lambda: contract.is_trainable(enhancer)):
        return _check_enhancer_calls(enhancer, channel_count)
    rate = contract.get_declared_rate(enhancer) or _RATE
    speech, noises = (
        [resample_audio(generate(seed), _RATE, rate) for seed in (1, 2)]
        for generate in (_generate_speech, _generate_noise)
    )
    create_instance: Any = functools.partial(copy.deepcopy, enhancer)
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "fit").mkdir()
        training = Training(speech=speech, noises=noises, rate=rate)
        _call_or_fail(lambda: contract.call_fit(create_instance, training, Path(directory, "fit")))
        model = contract.call_load(create_instance(), Path(directory, "fit").rename(Path(directory, "moved")))
        return _check_enhancer_calls(model, channel_count, rate)


def _check_enhancer_calls(enhancer: Any, channel_count: int, rate: int | None = None) -> None:
    needs = getattr(enhancer, "needs", ())
    _assert_true(
        set(needs) <= {"speech", "noise", "clean"},
        f"needs={needs!r} may contain only speech, noise and clean",
    )
    analysis = (
        enhancer.analysis(contract.get_declared_rate(enhancer) or _RATE)
        if hasattr(enhancer, "analysis")
        else _ANALYSIS
    )
    speech, noise = (
        analysis.learn([resample_audio(signal, _RATE, analysis.stft.rate)], 0).atoms
        for signal in (_generate_speech(1), _generate_noise(1))
    )

    def build_scene(length: int, seed: int = 0) -> Scene:
        clean = _generate_speech(seed)[:length]
        channels = np.stack(
            [clean + 0.3 * _generate_noise(seed + 10 * channel)[:length] for channel in range(channel_count)]
        )
        return Scene(
            noisy=channels if contract.is_multichannel(enhancer) else channels[0],
            rate=_RATE,
            speech=Dictionary(speech.copy(), analysis) if "speech" in needs else None,
            noise=Dictionary(noise.copy(), analysis) if "noise" in needs else None,
            clean=clean if "clean" in needs else None,
            seed=seed,
        )

    def enhance_scene(length: int) -> Array:
        scene, clean = build_scene(length), _generate_speech(0)[:length]
        output = contract.call_enhancer(enhancer, scene, rate)
        _assert_true(output.shape[-1] == length, f"returned shape {output.shape}, expected {length} samples")
        for channel, noisy in zip(*np.atleast_2d(output, scene.noisy), strict=False):
            delay = estimate_alignment(reference=clean, output=channel, rate=_RATE, noisy=noisy).delay
            lag_ms, direction = 1000 * abs(delay) / _RATE, "lags" if delay > 0 else "leads"
            _assert_true(lag_ms <= _MAX_DELAY_MS, f"the output {direction} the input by {lag_ms:.1f} ms")
        return output

    for length in (2 * _RATE, _UNALIGNED_LENGTH):
        peak = np.abs(_assert_deterministic(functools.partial(enhance_scene, length))).max()
        _assert_true(
            _PEAK_RANGE[0] < peak < _PEAK_RANGE[1],
            f"the output peaks at {peak:.3g}, far from the input's scale",
        )
    _check_batches(
        enhancer,
        functools.partial(contract.call_enhancer_batch, rate=rate),
        lambda seconds, seed: build_scene(round(seconds * _RATE), seed),
    )


def check_metric(metric: Metric) -> None:
    """It must respect its declared bounds and direction, be deterministic, and handle a very short clip.

    One with `process_batch` must return for a batch what it returns for single pairs.
    """
    for name in ("unit", "bounds", "higher_is_better"):
        _assert_true(hasattr(metric, name), f"must declare {name}")
    rates = getattr(metric, "rates", None) or [_RATE]
    rate = _RATE if _RATE in rates else rates[0]

    def build_pair(noise_level: float, length: int | None = None, seed: int = 0) -> Pair:
        clean = _generate_speech(seed, rate)[:length]
        return Pair(
            clean=clean if "clean" in needs else clean[:0],
            estimate=clean + np.random.default_rng(seed).normal(0, noise_level, len(clean)),
            rate=rate,
            transcript="some words" if "transcript" in needs else "",
        )

    def compute_score(noise_level: float, length: int | None = None) -> float:
        return float(contract.call_metric(metric, build_pair(noise_level, length)))

    needs = _call_or_fail(lambda: contract.get_metric_needs(metric))
    _call_or_fail(lambda: getattr(metric, "models", None))
    good, bad = (
        _assert_deterministic(lambda: compute_score(0.0003)),
        _assert_deterministic(lambda: compute_score(0.05)),
    )
    low, high = metric.bounds
    _assert_true(
        low <= min(good, bad) and max(good, bad) <= high,
        f"{good:g} or {bad:g} is outside bounds={metric.bounds}",
    )
    prefers_cleaner = good > bad if metric.higher_is_better else good < bad
    # The test signal is synthetic and has no words, so only an intrusive metric must prefer it.
    _assert_true(
        prefers_cleaner or needs != {"clean"},
        f"prefers the noisier signal: is higher_is_better={metric.higher_is_better} inverted?",
    )
    try:
        compute_score(0.05, _SHORT_CLIP_LENGTH)
    except Unscorable:
        pass
    except Exception as error:
        raise AssertionError(
            f"raised {error!r} on {_SHORT_CLIP_LENGTH} samples, expected a score or Unscorable"
        ) from error
    _check_batches(
        metric,
        contract.call_metric_batch,
        lambda seconds, seed: build_pair(0.005 * 3**seed, round(seconds * rate), seed),
    )


def _check_batches(
    plugin: Any,
    call_plugin: Callable[[Any, Sequence[Any]], Sequence[Any]],
    build_input: Callable[[float, int], Any],
) -> None:
    """Compare a batch with single calls. `build_input` takes a duration in seconds and a seed."""
    durations = _BATCH_SECONDS[: _call_or_fail(lambda: contract.get_batch_size(plugin))]
    if len(durations) == 1:
        return

    def compute_results(target: Any, durations: Sequence[float], *, batched: bool) -> Sequence[Any]:
        # New inputs each time, since a pair keeps what `shared` computed.
        inputs = [build_input(seconds, seed) for seed, seconds in enumerate(durations)]
        if not batched:
            return [_call_or_fail(functools.partial(call_plugin, target, [item]))[0] for item in inputs]
        try:
            return call_plugin(target, inputs)
        except ConebenchError as error:
            raise AssertionError(str(error)) from error
        except Exception as error:
            raise AssertionError(
                f"process_batch must accept different lengths, but raised {error!r}"
            ) from error

    results = compute_results(plugin, durations, batched=True)
    expected = compute_results(plugin, durations, batched=False)
    if not _are_results_close(results, expected):
        equal_durations = [durations[0]] * len(durations)
        _assert_true(
            _are_results_close(
                compute_results(plugin, equal_durations, batched=True),
                compute_results(plugin, equal_durations, batched=False),
            ),
            "process_batch differs from single calls, even for inputs of equal length. Return the results in "
            "the inputs' order, and share no statistics, state or seed across the batch",
        )
        raise AssertionError(
            "process_batch differs from single calls where the inputs' lengths differ. The usual cause is "
            "padding that leaks into a non-causal model or a normalisation. Mask the padding, and cut each "
            "output to its input's length"
        )
    if callable(plugin):
        _assert_true(
            _are_results_close(compute_results(_UnbatchedPlugin(plugin), durations, batched=False), expected),
            "process_batch and __call__ return different results for the same input",
        )


class _UnbatchedPlugin:
    """A plugin without its `process_batch`, so that the contract uses its `__call__`."""

    process_batch = None

    def __init__(self, plugin: Any) -> None:
        self._plugin = plugin

    def __getattr__(self, name: str) -> Any:
        return getattr(self._plugin, name)

    def __call__(self, item: Scene | Pair) -> Any:
        return self._plugin(item)


def _are_results_close(results: Sequence[Any], expected_results: Sequence[Any]) -> bool:
    """Whether waveforms, numbers or scores are equal within `_BATCH_TOLERANCE`."""

    def is_close(result: Any, expected: Any) -> bool:
        if isinstance(result, Score) or isinstance(expected, Score):
            weights = [getattr(score, "weight", 1.0) for score in (result, expected)]
            return is_close(float(result), float(expected)) and is_close(*weights)
        if np.shape(result) != np.shape(expected):
            return False
        return bool(np.abs(result - expected).max() <= _BATCH_TOLERANCE * np.abs(expected).max() + 1e-7)

    return all(map(is_close, results, expected_results))


def check_degradation(degradation: Degradation) -> None:
    """It must change the signal, deterministically for one seed, and neither shorten nor delay it."""
    noisy = _generate_speech(0) + 0.3 * _generate_noise(0)
    output = _assert_deterministic(
        lambda: contract.call_degradation(degradation, Scene(noisy=noisy, rate=_RATE, seed=1))
    )
    _assert_true(not np.array_equal(output, noisy), "returned the input unchanged")
    lag = _call_or_fail(lambda: estimate_alignment(reference=noisy, output=output, rate=_RATE)).delay
    _assert_true(not lag, f"shifts the signal by {lag} samples")


def check_corpus(corpus: Corpus, *, speech: Path | None = None, noises: Path | None = None) -> None:
    """On a sample root of either kind, it must list readable recordings under distinct names."""
    _assert_true(bool(speech or noises), "give a sample root as speech= or noises=")
    _assert_true(isinstance(getattr(corpus, "priority", None), int), "must declare a priority")
    listings = {}
    if speech:
        listings["speech", speech] = [
            ((utterance.speaker, utterance.name), [utterance.recording])
            for utterance in corpus.speech(speech)
        ]
    if noises:
        listings["noise", noises] = [
            ((noise.name, ""), list(noise.recordings)) for noise in corpus.noises(noises)
        ]
    for (kind, root), items in listings.items():
        _assert_true(corpus.recognises(root), f"does not recognise {root}")
        _assert_true(bool(items), f"found no {kind} in {root}")
        names = [name for name, _ in items]
        _assert_true(all(isinstance(part, str) for name in names for part in name), "names must be strings")
        _assert_true(len(set(names)) == len(names), "lists one name twice")
        recordings = [recording for _, group in items for recording in group]
        _assert_true(len(set(map(str, recordings))) == len(recordings), "lists one recording twice")
        header = _call_or_fail(functools.partial(read_valid_headers, recordings))[0]
        shape = (header.frames, header.channels)
        _assert_true(recordings[0].read().shape == shape, "read() must give the header's frames x channels")


def _assert_true(condition: bool | np.bool_, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _call_or_fail(call: Callable[[], Any]) -> Any:
    """Return `call()`, and raise a `ConebenchError` as an `AssertionError`."""
    try:
        return call()
    except ConebenchError as error:
        raise AssertionError(str(error)) from error


def _assert_deterministic(call: Callable[[], Any]) -> Any:
    first, second = _call_or_fail(call), _call_or_fail(call)
    is_equal = np.shape(first) == np.shape(second) and np.allclose(first, second, rtol=1e-5, atol=1e-7)
    _assert_true(is_equal, "two calls differ: draw random numbers only from the seed in the input")
    return first


def _generate_speech(seed: int, rate: int = _RATE) -> Array:
    """Three seconds of gliding harmonics, in syllables."""
    time = np.arange(3 * rate) / rate
    phase = 2 * np.pi * np.cumsum(140 + 30 * np.sin(2 * np.pi * 0.7 * time + seed)) / rate
    harmonics = sum(np.sin(k * phase) / k for k in range(1, 22))
    breath = np.random.default_rng(100 + seed).normal(0, 0.03, len(time))
    syllables = np.maximum(np.sin(2 * np.pi * 1.8 * time + 0.5), 0.001)
    return np.asarray(0.2 * (harmonics + breath) * syllables, np.float32)


def _generate_noise(seed: int, centre_hz: float = 1500) -> Array:
    """Three seconds of noise around one frequency."""
    spectrum = np.fft.rfft(np.random.default_rng(seed).standard_normal(3 * _RATE))
    shape = np.exp(-(((np.fft.rfftfreq(3 * _RATE, 1 / _RATE) - centre_hz) / 700) ** 2)) + 0.01
    return np.asarray(0.2 * np.fft.irfft(spectrum * shape), np.float32)
