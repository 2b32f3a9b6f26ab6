"""Plugins that request a fraction of Ray's one logical GPU."""

import pytest

import conebench
from tests.runs import write_plugin_file

pytestmark = pytest.mark.usefixtures("ray_instance")

PLUGINS = """
    import ctypes, functools
    from pathlib import Path
    import ray

    @dataclass
    class Model:
        share: float = 1
        batch_size: int = 1
        resources = property(lambda self: {"GPU": self.share})

        @functools.cached_property
        def weight(self):
            assert len(ray.get_gpu_ids()) == 1
            with open(Path(__file__).with_name("loads"), "a") as log:
                print(f"{type(self).__name__}:{self.share}", os.getpid(), file=log)
            return self.share

        def process_batch(self, scenes):
            return [scene.noisy + self.weight * np.roll(scene.noisy, 1) / 2 for scene in scenes]

    class Energy(Model):
        unit, bounds, higher_is_better = "", (0, 1), False

        def process_batch(self, pairs):
            return [self.weight * float(np.mean(pair.estimate**2)) for pair in pairs]

    class Peak(Energy):
        pass

    @dataclass
    class Crashes(Model):
        def process_batch(self, scenes):
            trigger = Path(__file__).with_name("trigger")
            if not trigger.exists() and len(scenes) > 2:
                trigger.write_text(str(scenes[2].seed))
            if trigger.exists() and int(trigger.read_text()) in [scene.seed for scene in scenes]:
                ctypes.string_at(0)
            return super().process_batch(scenes)
"""


@pytest.fixture
def overrides(small_overrides, tmp_path):
    path = write_plugin_file(tmp_path, PLUGINS, enhancers=["Model", "Crashes"], metrics=["Energy", "Peak"])
    return [*small_overrides, f"plugins={path}"]


def test_plugins_with_unequal_shares_each_load_once_in_their_own_process(overrides, tmp_path):
    systems = {"a": "share:1", "b": "share:0.5,batch_size:8", "c": "share:0.25"}
    scores = conebench.run(
        *overrides,
        *(f"+systems.{name}.enhancer={{name:model,{options}}}" for name, options in systems.items()),
        "only=[a,b,c]",
        "metrics=[{name:energy,share:0.5,batch_size:16},{name:peak,share:1},si_sdr]",
        *("noise.test=[hiss1,whine1]", f"snr_db={list(range(50))}", "cache_gb=0"),
    ).scores
    assert (len(scores), scores["enhanced"].count()) == (200 * 3 * 3,) * 2
    plugins, process_ids = zip(*map(str.split, (tmp_path / "loads").read_text().splitlines()), strict=True)
    assert sorted(plugins) == ["Energy:0.5", "Model:0.25", "Model:0.5", "Model:1.0", "Peak:1.0"]
    assert len(set(process_ids)) == 5


def test_a_crash_in_a_batch_costs_one_trial(overrides):
    system = "+systems.mine.enhancer={name:crashes,batch_size:4}"
    errors = conebench.run(*overrides, system, "only=mine", "snr_db=[0,1,2,3]").scores["error"]
    assert (len(errors), errors.count()) == (24, 1)
    assert "enhancer crashes: the call crashed its worker" in errors.dropna().item()
