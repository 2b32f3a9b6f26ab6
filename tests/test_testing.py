"""The conformance checks pass every built-in, and catch broken plugins."""

import importlib.util
import shutil
from pathlib import Path

import numpy as np
import pytest

from conebench import testing
from conebench.registry import Registry
from conebench_plugins.corpora.folder import Folder
from tests import trees

REGISTRY = Registry()
OPTIONS = {"command": {"argv": [shutil.which("cp"), "{input}", "{output}"]}, "mask_net": {"steps": 10}}
OPTIONS["wer"] = {"model": "openai/whisper-tiny"}
EXTRAS = {"mask_net": "torch", "gtcrn": "onnxruntime", "wer": "transformers", "dnsmos_p808": "speechmos"}
SAME_CODE = ("dnsmos_ovrl", "dnsmos_sig", "dnsmos_bak")
CALLABLE_ENTRIES = [
    entry for entry in REGISTRY.entries if entry.kind != "corpus" and entry.name not in SAME_CODE
]


@pytest.mark.parametrize("entry", CALLABLE_ENTRIES, ids=lambda entry: f"{entry.kind} {entry.name}")
def test_built_ins_conform(entry, request):
    options = OPTIONS.get(entry.name, {})
    if entry.name in EXTRAS and not importlib.util.find_spec(EXTRAS[entry.name]):
        pytest.skip(f"{EXTRAS[entry.name]} is not installed")
    if entry.name == "gtcrn":
        options = {"weights": str(request.getfixturevalue("data_directory") / "models" / "gtcrn_simple.onnx")}
    getattr(testing, f"check_{entry.kind}")(entry.create(**options))


@pytest.mark.parametrize("name", REGISTRY.get_entries("corpus"))
def test_built_in_corpora_conform(name, tmp_path):
    if name == "synthetic":
        roots = {"speech": Path("<synthetic>"), "noises": Path("<synthetic>")}
    elif name in ("noisex", "demand"):
        roots = {"noises": getattr(trees, f"write_{name}")(tmp_path, trees.generate_noises())}
    else:
        write_corpus = trees.write_plain_corpus if name == "folder" else getattr(trees, f"write_{name}")
        roots = {"speech": write_corpus(tmp_path, trees.generate_speakers())}
    testing.check_corpus(REGISTRY.find("corpus", name).create(), **roots)


def create_plugin(call, **declared):
    return type("Broken", (), {"__call__": staticmethod(call), **declared})()


def compute_overlap(mixture, noise):
    return float(mixture.spectrogram.mean(axis=1) @ noise.atoms.mean(axis=1))


def compute_squared_error(pair):
    return float(np.mean((pair.clean - pair.estimate) ** 2))


def overwrite_input(mixture, noise):
    mixture.spectrogram[:] *= 2
    return compute_overlap(mixture, noise)


RNG = np.random.default_rng(0)
LOSS = {"unit": "", "bounds": (0, 1), "higher_is_better": False}
BROKEN = [
    ("measure", create_plugin(compute_overlap), "declare higher_is_alike"),
    ("measure", create_plugin(compute_overlap, higher_is_alike=False), "inverted"),
    ("measure", create_plugin(lambda *_: np.nan, higher_is_alike=True), "finite"),
    ("measure", create_plugin(lambda *_: RNG.random(), higher_is_alike=True), "two calls differ"),
    (
        "measure",
        create_plugin(lambda _, noise: noise.atoms[48, 0], higher_is_alike=True),
        "order of the atoms",
    ),
    ("measure", create_plugin(overwrite_input, higher_is_alike=True), "modifies its input"),
    ("selector", create_plugin(lambda affinities: []), "at least one"),
    ("selector", create_plugin(lambda affinities: [-1]), "expected indices from 0"),
    ("selector", create_plugin(lambda affinities: [affinities[0].argmin()]), "omits"),
    ("mapping", create_plugin(lambda adaptation: adaptation.independent.atoms - 0.01), "non-negative"),
    ("mapping", create_plugin(lambda adaptation: adaptation.independent.atoms.T), "shape"),
    ("enhancer", create_plugin(lambda scene: np.append(scene.noisy, 0)), "shape"),
    ("enhancer", create_plugin(lambda scene: np.roll(scene.noisy, 320)), "lags the input by 20.0 ms"),
    ("enhancer", create_plugin(lambda scene: scene.noisy * np.nan), "NaN"),
    ("enhancer", create_plugin(lambda scene: (scene.noisy * 32767).astype(np.int16)), "int16"),
    ("enhancer", create_plugin(lambda scene: scene.noisy * 32767), "scale"),
    ("metric", create_plugin(compute_squared_error), "declare unit"),
    ("metric", create_plugin(compute_squared_error, **LOSS | {"higher_is_better": True}), "inverted"),
    ("metric", create_plugin(compute_squared_error, **LOSS | {"bounds": (1, 5)}), "outside bounds"),
    (
        "metric",
        create_plugin(lambda pair: compute_squared_error(pair) + 0 * pair.clean[100], **LOSS),
        "on 10 samples",
    ),
]


@pytest.mark.parametrize(("kind", "broken", "message"), BROKEN)
def test_broken_plugins_are_caught(kind, broken, message):
    with pytest.raises(AssertionError, match=message):
        getattr(testing, f"check_{kind}")(broken)


def test_a_corpus_that_lists_an_utterance_twice_is_caught(tmp_path):
    class DuplicatingCorpus(Folder):
        def speech(self, root):
            return [*super().speech(root)] * 2

    with pytest.raises(AssertionError, match="twice"):
        testing.check_corpus(
            DuplicatingCorpus(), speech=trees.write_plain_corpus(tmp_path, trees.generate_speakers())
        )


def normalize_batch(signals, pad):
    """Scale each signal by its RMS, which padding to a common length changes."""
    length = max(map(len, signals))
    padded = [np.pad(signal, (0, length - len(signal))) if pad else signal for signal in signals]
    return [0.1 * signal / values.std() for signal, values in zip(signals, padded, strict=True)]


def create_batched_plugin(kind, process_signals, **declared):
    """A plugin with `process_batch` and, unless declared, no `__call__`."""

    def enhance_scenes(scenes):
        return process_signals([scene.noisy for scene in scenes])

    def score_pairs(pairs):
        outputs = process_signals([pair.estimate for pair in pairs])
        return [float(np.abs(output).mean()) for output in outputs]

    process_batch = staticmethod(enhance_scenes if kind == "enhancer" else score_pairs)
    attributes = {"batch_size": 4, "process_batch": process_batch, "needs": (), **LOSS, **declared}
    return type("Batched", (), attributes)()


@pytest.mark.parametrize("kind", ["enhancer", "metric"])
@pytest.mark.parametrize("batch_size", [1, 2, 8])
def test_a_plugin_with_only_process_batch_conforms(kind, batch_size):
    batch_sizes = set()

    def process_signals(signals):
        batch_sizes.add(len(signals))
        return normalize_batch(signals, pad=False)

    getattr(testing, f"check_{kind}")(create_batched_plugin(kind, process_signals, batch_size=batch_size))
    assert max(batch_sizes) == min(batch_size, 3)


@pytest.mark.parametrize("kind", ["enhancer", "metric"])
@pytest.mark.parametrize(
    ("process_signals", "declared", "message"),
    [
        (lambda signals: normalize_batch(signals, pad=True), {}, "padding"),
        (lambda signals: signals[::-1], {}, "order"),
        (lambda signals: [signal / len(signals) for signal in signals], {}, "across the batch"),
        (lambda signals: list(np.stack(signals)), {}, "different lengths.*ValueError"),
        (lambda signals: signals[:1], {}, "a result for each"),
        (lambda signals: signals, {"batch_size": 0}, "positive integer"),
    ],
)
def test_a_faulty_process_batch_is_caught(kind, process_signals, declared, message):
    with pytest.raises(AssertionError, match=message):
        getattr(testing, f"check_{kind}")(create_batched_plugin(kind, process_signals, **declared))


@pytest.mark.parametrize(
    ("kind", "call"), [("enhancer", lambda _, scene: scene.noisy / 2), ("metric", lambda _, pair: 0.5)]
)
def test_a_process_batch_that_differs_from_call_is_caught(kind, call):
    with pytest.raises(AssertionError, match="__call__"):
        getattr(testing, f"check_{kind}")(create_batched_plugin(kind, list, __call__=call))


@pytest.mark.parametrize("mix_channels", [lambda noisy: noisy, lambda noisy: noisy.mean(axis=0)])
@pytest.mark.parametrize(("options", "channel_count"), [({}, 2), ({"channel_count": 4}, 4)])
def test_a_multichannel_enhancer_returns_one_channel_or_all(mix_channels, options, channel_count):
    channel_counts = set()

    def enhance_scene(scene):
        channel_counts.add(len(scene.noisy))
        return mix_channels(scene.noisy)

    testing.check_enhancer(create_plugin(enhance_scene, multichannel=True), **options)
    assert channel_counts == {channel_count}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda scene: scene.noisy.T, "2 channels x samples"),
        (lambda scene: scene.noisy.mean(axis=1), r"shape \(2,\)"),
        (lambda scene: np.stack([scene.noisy[0], np.roll(scene.noisy[1], 320)]), "lags the input by 20.0 ms"),
    ],
)
def test_a_faulty_multichannel_enhancer_is_caught(call, message):
    with pytest.raises(AssertionError, match=message):
        testing.check_enhancer(create_plugin(call, multichannel=True))
