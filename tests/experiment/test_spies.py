"""Spy plugins of each kind log all of their inputs, on real workers."""

import pickle
from collections import defaultdict

import numpy as np
import pytest

import conebench
from conebench.api.engine import Engine
from conebench.audio.mixing import pick_segment_offset
from tests.plans import list_trial_fit_groups
from tests.runs import SMALL_OVERRIDES, create_plan, load_signal, write_plugin_file

SPIES = """
    import pickle, uuid

    @dataclass
    class Spy:
        log: str
        higher_is_alike = True

        def log_inputs(self, *inputs):
            with open(f"{self.log}.{uuid.uuid4().hex}", "wb") as file:
                pickle.dump(inputs, file)

    class Measure(Spy):
        def __call__(self, mixture, noise):
            self.log_inputs(mixture, noise)
            return float(noise.atoms.sum())

    class Selector(Spy):
        def __call__(self, affinities):
            self.log_inputs(affinities)
            return [0, 1]

    class Mapping(Spy):
        def __call__(self, adaptation):
            self.log_inputs(adaptation)
            return adaptation.clusters[0]

    class Enhancer(Spy):
        def __call__(self, scene):
            self.log_inputs(scene)
            return scene.noisy
"""


@pytest.fixture(scope="module")
def spy_run(ray_instance, tmp_path_factory):
    directory = tmp_path_factory.mktemp("spies")
    kinds = {f"{kind.lower()}s": [kind] for kind in ("Measure", "Selector", "Mapping", "Enhancer")}

    def format_spy(kind, system):
        return f"{{name:{kind},log:'{directory}/{system}'}}"

    blind = f"measures:[{format_spy('measure', 'blind')}],selector:{format_spy('selector', 'blind')}"
    blind += f",mapping:{format_spy('mapping', 'blind')},frames:noisy"
    overrides = [
        *SMALL_OVERRIDES,
        *("speech.options.speakers=3", "speech.adapt_utterances=1", "noise.test=[hiss1]"),
        f"plugins={write_plugin_file(directory, SPIES, **kinds)}",
        f"+systems.blind={{{blind},enhancer:{format_spy('enhancer', 'blind')}}}",
        f"+systems.plain.enhancer={format_spy('enhancer', 'plain')}",
        "+systems.informed={speech:own,noise:known,clean:true}",
        f"+systems.informed.enhancer={format_spy('enhancer', 'informed')}",
        *("only=[blind,plain,informed]", f"cache={directory / 'cache'}", f"output={directory / 'run'}"),
    ]
    run = conebench.run(*overrides)
    assert run.scores["error"].isna().all()
    logged_inputs = defaultdict(list)
    for system in ("blind", "plain", "informed"):
        logged_inputs[system] = [path.read_bytes() for path in directory.glob(f"{system}.*")]
    plan = create_plan(*overrides)
    with Engine(None, 0) as engine:
        scheduler = engine.create_scheduler(engine.open_cache(directory / "cache", 10))
        groups, jobs = list(plan.fits["dictionaries"]), plan.build_fit_jobs("dictionaries", {})
        atoms = {
            groups[index]: values["atoms"].load_array()
            for index, values in scheduler.run("dictionaries", jobs, len(groups))
        }
    return run, plan, atoms, logged_inputs


def iterate_arrays(value):
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, tuple) or hasattr(value, "__dict__"):
        for part in value if isinstance(value, tuple) else vars(value).values():
            yield from iterate_arrays(part)


def collect_columns(array):
    """The bytes of a waveform, or of each column (an atom or a frame) of a matrix or a stack of matrices."""
    rows = array[None] if array.ndim == 1 else np.swapaxes(array, -1, -2).reshape(-1, array.shape[-2])
    return {row.tobytes() for row in rows}


@pytest.mark.parametrize(("system", "knows"), [("blind", False), ("plain", False), ("informed", True)])
def test_only_a_system_that_declares_it_gets_the_noise_or_the_clean_signal(spy_run, system, knows):
    run, plan, atoms, logged_inputs = spy_run
    received_columns = set().union(
        *(
            collect_columns(array)
            for record in logged_inputs[system]
            for array in iterate_arrays(pickle.loads(record))
        )
    )
    for trial in plan.trials:
        noisy, clean = load_signal(trial.noisy), load_signal(trial.clean)
        assert collect_columns(noisy) <= received_columns
        noise = trial.noisy.recipe.noise
        test_segment = noise.load_test_segment()
        offset = pick_segment_offset(test_segment, len(noisy), trial.noisy.recipe.segment_seed)
        for samples in (noise.load_train_segment(), test_segment, test_segment[offset : offset + len(noisy)]):
            assert not collect_columns(samples) & received_columns
        groups = list_trial_fit_groups(plan, plan.systems[2], trial)
        withheld_arrays = [clean, *(atoms[group] for group in groups)]
        assert [bool(collect_columns(array) & received_columns) for array in withheld_arrays] == [knows] * 3
    assert not any(b"hiss1" in record or b"voice1" in record for record in logged_inputs[system])
    assert run.systems[system]["knows"] == (["speaker", "noise", "clean"] if knows else [])
