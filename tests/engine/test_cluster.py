import os
import secrets
import subprocess
import sys

import pandas as pd
import pytest

import conebench
from conebench.engine.cluster import check_every_node
from tests import trees
from tests.runs import ROOT, build_environment, build_isolated_command, write_package, write_plugin_file

PLUGINS = """
    from pathlib import Path
    import ray

    GATES = Path(__file__).with_name("gates")

    def pass_gate(name):
        '''Block while the gate's file exists, from the call whose number it holds.'''
        with open(GATES / f"{name} calls", "a") as log:
            log.write(".")
        while os.path.exists(gate := GATES / name):
            if (GATES / f"{name} calls").stat().st_size < int(gate.read_text()):
                break
            (GATES / f"blocked at {name}").touch()
            time.sleep(0.05)

    class Trained:
        def fit(self, training, folder):
            pass_gate("fit")
            np.save(folder / "weight.npy", np.std(training.noises[0]) + np.std(training.speech[0]))

        def load(self, folder):
            weight = np.load(folder / "weight.npy")
            return lambda scene: scene.noisy + weight * np.roll(scene.noisy, 1)

    class Gated:
        def __call__(self, scene):
            pass_gate("trial")
            # Every node blocks, so that the one to be killed is sure to get a task.
            while os.path.exists(GATES / "node"):
                if (GATES / "node").read_text() == ray.get_runtime_context().get_node_id():
                    (GATES / "blocked at node").touch()
                time.sleep(0.05)
            return scene.noisy / 2

    class Neural:
        resources = {"GPU": 1}

        def __call__(self, scene):
            assert len(ray.get_gpu_ids()) == 1
            if "ON_CLUSTER" in os.environ:
                assert not os.listdir(GATES.with_name("driver only"))
            return scene.noisy + np.roll(scene.noisy, 2) / 4
"""


def test_a_cluster_gives_the_local_scores_after_its_driver_and_a_node_are_killed(tmp_path, ray_instance):
    (tmp_path / "gates").mkdir()
    private_directory = tmp_path / "driver only"
    speech = trees.write_plain_corpus(private_directory / "speech", trees.generate_speakers(2))
    for name, samples in trees.generate_noises(3).items():
        trees.write_file(private_directory / "noise" / f"{name}.wav", samples)
    source = write_plugin_file(
        tmp_path, "class Absent:\n    def __call__(self, scene): ...", enhancers=["Absent"]
    )
    write_package(private_directory / "site", "driverpack", source.read_text())
    overrides = [
        *(f"speech.root={speech}", f"noise.root={private_directory}/noise", "speech.train_utterances=2"),
        *("folds=2", "snr_db=[0,5,10]", "+degradations={clipped:[clip]}", "metrics=[si_sdr]"),
        f"plugins={write_plugin_file(tmp_path, PLUGINS, enhancers=['Trained', 'Gated', 'Neural'])}",
        *("+systems.trained={enhancer:trained,speech:own}", "+systems.gated.enhancer=gated"),
        *("+systems.neural.enhancer=neural", "only=[trained,gated,neural]", "mlflow.enabled=false"),
        *(f"cache={private_directory}/cache", f"output={tmp_path}/run"),
    ]
    scenario = sys.executable, "-m", "tests.engine.cluster_scenario", tmp_path, *overrides
    if (command := build_isolated_command("unshare", "--mount", *scenario)) is None:
        pytest.skip("needs a network namespace")
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    env = build_environment(
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="disabled://",
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=secrets.token_hex(32),
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_TMPDIR="/tmp",
        HOME=str(tmp_path),
        ON_CLUSTER="1",
    )
    env["PYTHONPATH"] = os.pathsep.join([str(private_directory / "site"), *sys.path])
    result = subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert "enhancer absent: No module named 'driverpack'" in result.stderr
    assert "fits: 0 computed, 2 cached" in result.stderr
    local = conebench.run(*overrides, f"cache={tmp_path}/cache", f"output={tmp_path}/local")
    assert local.scores["error"].isna().all()
    pd.testing.assert_frame_equal(conebench.load_run(tmp_path / "run").scores, local.scores, check_exact=True)


def test_a_node_that_has_just_died_is_not_reported(ray_instance, monkeypatch):
    import ray

    (node,) = ray.nodes()
    monkeypatch.setattr(ray, "nodes", lambda: [node | {"NodeID": ray.NodeID.from_random().hex()}, node])
    (error,) = check_every_node(lambda: ["checked"])
    assert error.endswith(f"({node['NodeID'][:8]}): checked")
