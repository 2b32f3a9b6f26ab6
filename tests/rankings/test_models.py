"""A model is run at its own rate, in evaluation mode, and without state from another trial."""

import copy
import functools
import random

import numpy as np
import pytest

from conebench.audio.files import resample_audio
from conebench.errors import ConebenchError
from tests.rankings.signals import add_noise, generate_utterances, map_signals
from tests.runs import write_plugin_file

torch = pytest.importorskip("torch")
SPEECH = generate_utterances()
NOISY = map_signals(SPEECH, lambda x: add_noise(x, 5))


@pytest.fixture
def run_on_set(write_set, evaluate):
    clean, noisy = write_set("clean", SPEECH), write_set("noisy", NOISY)
    return lambda systems, *overrides: evaluate(systems, clean, *overrides, noisy=noisy, metrics="si_sdr")


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.lengths = torch.nn.BatchNorm1d(1), []

    def forward(self, x):
        self.lengths.append(x.shape[-1])
        return torch.nn.functional.dropout(self.norm(x[:, None])[:, 0], 0.3, self.training)

    def enhance(self, noisy, rate):
        return self.forward(torch.from_numpy(noisy)[None])


@pytest.mark.parametrize("name", ["sample_rate", "sr", "fs", "sampling_rate", "config"])
@pytest.mark.parametrize("as_method", [False, True])
def test_the_usual_names_for_a_rate_are_honoured(write_set, evaluate, name, as_method):
    clean, noisy = (
        write_set(k, map_signals(v, lambda x: resample_audio(x, 16000, 48000)), 48000)
        for k, v in (("clean", SPEECH), ("noisy", NOISY))
    )
    network = Network()
    setattr(network, name, {"sample_rate": 16000} if name == "config" else 16000)
    evaluate({"a": network.enhance if as_method else network}, clean, noisy=noisy, metrics="si_sdr")
    assert set(network.lengths) == {24000}


def test_two_different_rates_are_rejected(run_on_set):
    network = Network()
    network.sr, network.sample_rate = 8000, 16000
    with pytest.raises(ConebenchError, match="sample_rate=16000 and sr=8000"):
        run_on_set({"a": network})


@pytest.mark.parametrize("access", ["closure", "method", "cached loader"])
def test_a_module_in_training_mode_is_evaluated_and_left_unchanged(run_on_set, access):
    network = Network()
    load = functools.cache(lambda: network)
    function = {
        "closure": lambda x, rate: network(torch.from_numpy(x)[None]),
        "method": network.enhance,
        "cached loader": lambda x, rate, models=(load,): models[0]()(torch.from_numpy(x)[None]),
    }[access]
    state = copy.deepcopy(network.state_dict())
    assert run_on_set({"a": function}).scores.gain.abs().max() < 1e-3
    assert all(torch.equal(value, network.state_dict()[key]) for key, value in state.items())
    assert all(module.training for module in network.modules())


ENHANCERS = """
import functools

class Streaming:
    state = 0.0

    def __call__(self, scene):
        output = scene.noisy.copy()
        output[:800] += self.state * scene.noisy[800:1600]
        self.state = float(scene.noisy[-100:].std() / scene.noisy.std())
        return output

class Declared(Streaming):
    deterministic = False

class Sampling:
    @functools.cached_property
    def network(self):
        import torch
        return torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.Dropout(0.5))

    def __call__(self, scene):
        import torch
        samples = self.network[1](torch.from_numpy(scene.noisy))
        return (samples + 0.01 * torch.randn(len(samples))).numpy() + 0.01 * np.random.rand(len(samples))
"""


@pytest.fixture
def run_plugin(run_on_set, working_directory):
    path = write_plugin_file(working_directory, ENHANCERS, enhancers=["Streaming", "Declared", "Sampling"])
    return lambda system, *overrides: run_on_set({"a": system}, f"plugins='{path}'", *overrides)


@pytest.mark.parametrize("workers", [0, 1, 2])
def test_state_between_calls_is_an_error_that_names_deterministic(run_plugin, workers):
    with pytest.raises(ConebenchError, match=r"enhancer streaming .* deterministic = False"):
        run_plugin("streaming", f"ray.workers={workers}")


def test_an_enhancer_or_its_system_may_declare_that_it_is_not_deterministic(run_plugin):
    for system in ("declared", {"enhancer": "streaming", "deterministic": False}):
        assert run_plugin(system).scores.error.isna().all()
    with pytest.raises(ConebenchError, match="not deterministic"):
        run_plugin({"enhancer": "declared", "deterministic": True}, "seed=1")


def test_a_plugin_that_builds_its_model_lazily_and_samples_scores_the_same_on_any_worker(
    run_plugin, working_directory
):
    first, second = (
        run_plugin(
            "sampling",
            f"ray.workers={count}",
            f"cache={working_directory}/cache{count}",
            f"output=run{count}",
        ).scores
        for count in (0, 2)
    )
    assert first.enhanced.tolist() == pytest.approx(second.enhanced.tolist(), abs=1e-6)
    assert first.gain.min() > -1


def test_a_function_with_state_or_its_own_unseeded_generator_is_rejected(run_on_set):
    noise_floor = []

    def track_noise(noisy, rate):
        noise_floor.append(noisy.std())
        return noisy * noise_floor[0] / noise_floor[-1] + np.float32(0.01 * len(noise_floor))

    for function in (track_noise, lambda x, rate: x + np.random.default_rng().normal(0, 0.01, len(x))):
        with pytest.raises(ConebenchError, match="deterministic"):
            run_on_set({"a": function})


def test_a_function_that_samples_is_seeded_by_the_trial_and_the_generators_are_restored(run_on_set):
    def add_random_noise(noisy, rate):
        return noisy + 0.01 * (torch.randn(len(noisy)).numpy() + random.random() * np.random.rand(len(noisy)))  # noqa: NPY002

    def draw_numbers(action):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)  # noqa: NPY002
        action()
        return random.random(), np.random.rand(), torch.rand(1).item()  # noqa: NPY002

    first = run_on_set({"a": add_random_noise}).scores.enhanced
    assert draw_numbers(lambda: run_on_set({"a": add_random_noise})) == draw_numbers(lambda: None)
    assert run_on_set({"a": add_random_noise}).scores.enhanced.equals(first)
