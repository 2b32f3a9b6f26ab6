"""conebench's wheel and the example plugin, installed by pip and used from outside the checkout."""

import re
import sqlite3
import subprocess
import sys
from contextlib import closing

import pandas as pd
import pytest

from tests.runs import ROOT, build_environment, pip_install, run_cli

EXAMPLE = ROOT / "plugins/example"


@pytest.fixture
def site(tmp_path):
    return pip_install(EXAMPLE, tmp_path / "site")


def test_a_third_party_plugin_shows_everywhere_and_an_edit_recomputes_only_its_scores(
    site, small_overrides, tmp_path
):
    pip_install(ROOT, site)
    options = {"env": build_environment(PYTHONPATH=str(site)), "cwd": tmp_path, "check": True}
    assert re.search(
        r"centroid +measure +conebench-example +0\.1\.0 +quantile", run_cli("plugins", **options).stdout
    )
    arguments = [
        "run",
        "experiment=example",
        *small_overrides,
        "speech.options.speakers=3",
        "only=[noise_floor,centroid,tilt,noisereduce]",
        "ray.workers=1",
    ]
    run_cli(*arguments, "mlflow.enabled=true", f"mlflow.uri=sqlite:///{tmp_path}/mlflow.db", **options)
    before = pd.read_parquet(tmp_path / "run/scores.parquet").set_index("system")
    assert "centroid" in (tmp_path / "run/report.html").read_text()
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as database:
        assert any("centroid" in name for (name,) in database.execute("select name from runs"))

    source = site / "conebench_example/centroid.py"
    source.write_text(source.read_text().replace("return float(", "return -float("))
    others = run_cli(*arguments, "--dry-run", "only=[noise_floor,noisereduce]", **options).stdout
    assert "trials: 9, of which 9 cached" in others
    second_run = run_cli(*arguments, f"output={tmp_path}/again", "ray.workers=0", **options)
    assert "dictionaries: 0 computed" in second_run.stderr
    after = pd.read_parquet(tmp_path / "again/scores.parquet").set_index("system")
    assert (after.loc["centroid", "choice"] != before.loc["centroid", "choice"]).all()
    pd.testing.assert_frame_equal(
        after.loc[["noise_floor", "noisereduce"]], before.loc[["noise_floor", "noisereduce"]]
    )


def test_the_example_plugins_conform(site):
    checks = "check_measure(Centroid()); check_mapping(Tilt()); check_enhancer(Noisereduce())"
    script = f"from conebench.testing import *; from conebench_example import *; {checks}"
    process = subprocess.run([sys.executable, "-c", script], cwd=site, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_the_tutorial_builds_the_example():
    tutorial = (ROOT / "docs/plugins.md").read_text()
    for pattern in ("pyproject.toml", "conebench_example/*.py", "conebench_example/conf/*/*.yaml"):
        for path in EXAMPLE.glob(pattern):
            assert path.read_text() in tutorial, path
