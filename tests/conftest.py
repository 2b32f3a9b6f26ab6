import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from conebench.audio.mixing import mix_at_snr
from tests.runs import SMALL_OVERRIDES
from tests.scenes import generate_noise, generate_speech
from tests.trees import write_file

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


@pytest.fixture(scope="session")
def data_directory():
    """The directory of real recordings and published scores."""
    if "CONEBENCH_TEST_DATA" not in os.environ:
        pytest.skip("CONEBENCH_TEST_DATA is not set")
    return Path(os.environ["CONEBENCH_TEST_DATA"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_directories(tmp_path_factory):
    """Keep the default cache and MLflow store out of the user's home."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(home / "cache"))
        patch.setenv("XDG_DATA_HOME", str(home / "data"))
        for name in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def ray_instance(private_directories):
    """One private instance with a logical GPU, which every run in this process then uses."""
    from conebench.engine.cluster import connect_to_ray

    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 1}')
            stack.enter_context(connect_to_ray(None, 2))
        yield


@pytest.fixture(autouse=True)
def no_figures(request, monkeypatch):
    """Disable plotting, which is slower than a small run, except in the tests of reports and results."""
    if not {"report", "results", "benchmarks"} & set(request.path.parts[-2:]):
        monkeypatch.setattr("conebench.report.views.plot_charts", lambda run, panel: [])
        monkeypatch.setattr("conebench.report.examples.build_excerpts", lambda run: [])


@pytest.fixture
def small_overrides(tmp_path):
    """Overrides for a run of six short trials, with its own cache and output."""
    return [*SMALL_OVERRIDES, f"cache={tmp_path / 'cache'}", f"output={tmp_path / 'run'}"]


@pytest.fixture
def paired_overrides(tmp_path):
    """A paired test set of six trials, and overrides for a quick run on it with its own cache."""
    for index in range(6):
        clean = generate_speech(1.5, take=index, speaker=index % 2)
        noisy = mix_at_snr(clean=clean, noise=generate_noise(len(clean), index), snr_db=index, rate=16000)
        for role, samples in (("clean", clean), ("noisy", noisy)):
            write_file(tmp_path / role / f"p{index % 2}_00{index}.wav", samples, subtype="FLOAT")
    source_overrides = [f"test_set.{role}={tmp_path / role}" for role in ("clean", "noisy")]
    return [
        "experiment=paired",
        *source_overrides,
        "metrics=[si_sdr]",
        "mlflow.enabled=false",
        f"cache={tmp_path}/cache",
    ]


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Change to `tmp_path`, which then holds the default output directory of runs."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
