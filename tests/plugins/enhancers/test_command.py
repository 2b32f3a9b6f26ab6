import sys
from pathlib import Path

import numpy as np
import pytest

from conebench.errors import ConebenchError
from conebench.interfaces import Scene
from conebench_plugins.enhancers.command import Command
from tests.runs import list_marked_processes, wait_until
from tests.test_fingerprint import write_files

SCENE = Scene(noisy=np.random.default_rng(0).standard_normal(8000).astype(np.float32), rate=16000)


def test_a_loud_mixture_is_not_clipped():
    np.testing.assert_allclose(Command(("cp", "{input}", "{output}"))(SCENE), SCENE.noisy, atol=2e-4)


def test_arguments_reach_the_program_as_text(tmp_path):
    script = tmp_path / "copy.py"
    script.write_text("import sys, shutil\nassert sys.argv[1] == '$(id); *'\nshutil.copy(*sys.argv[2:])")
    command = Command((sys.executable, str(script), "$(id); *", "{input}", "{output}"), subtype="FLOAT")
    np.testing.assert_allclose(command(SCENE), SCENE.noisy, atol=1e-6)


@pytest.mark.parametrize(
    ("script", "cause"), [("echo no model >&2; exit 3", "status 3: no model"), ("true", "wrote no output")]
)
def test_a_failure_reports_its_cause(script, cause):
    with pytest.raises(ConebenchError, match=cause):
        Command(("sh", "-c", script, "{input}", "{output}"))(SCENE)


def test_the_timeout_kills_the_program_and_its_children(tmp_path, monkeypatch):
    monkeypatch.setenv("CONEBENCH_TEST_MARK", str(tmp_path))
    with pytest.raises(ConebenchError, match=r"timeout of 0\.3 s"):
        Command(("sh", "-c", "sleep 300 & sleep 300", "{input}", "{output}"), timeout=0.3)(SCENE)
    wait_until(lambda: not list_marked_processes(str(tmp_path)), 20)


@pytest.mark.parametrize("argv", [("cp", "{input}"), ("no-such-program", "{input}", "{output}")])
def test_an_invalid_argv_is_rejected_by_the_constructor(argv):
    with pytest.raises(ValueError, match=r"argv must contain|no-such-program was not found"):
        Command(argv)


def test_a_missing_data_path_is_rejected():
    with pytest.raises(ValueError, match="no/such in the option data does not exist"):
        Command(("cp", "{input}", "{output}"), data=("no/such",))


def list_declared_files(directory, *argv):
    files = map(Path, Command((*argv, "{input}", "{output}")).files)
    return {str(file.relative_to(directory)) for file in files if file.is_relative_to(directory)}


def test_files_include_the_modules_that_a_script_imports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", "lib")
    helpers = {"src/helper.py": "from net.deep import f", "src/net/deep.py": "import far", "lib/far.py": ""}
    write_files(
        tmp_path, helpers | {"src/run.py": "#!/usr/bin/env python3\nimport numpy, helper", "src/idle.py": ""}
    )
    assert list_declared_files(tmp_path, sys.executable, "-u", "src/run.py") == {"src/run.py", *helpers}
    assert list_declared_files(tmp_path, "sh", "-c", "python3 src/run.py $0 $1") == {"src/run.py", *helpers}
    assert not any(
        "numpy" in file for file in Command((sys.executable, "src/run.py", "{input}{output}")).files
    )
    Path("src/run.py").chmod(0o755)
    assert list_declared_files(tmp_path, "src/run.py") == {"src/run.py", *helpers}


@pytest.mark.parametrize("arguments", [("-m", "tool"), ("-mtool",), ("-um", "tool"), ("-m", "tool.cli")])
def test_files_include_a_module_run_by_python_m(tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    files = {"tool/__init__.py": "from . import net", "tool/net.py": "", "tool/cli.py": "raise SystemExit"}
    write_files(tmp_path, files | {"tool/__main__.py": "from .cli import main", "tool/idle.py": ""})
    main = set() if "tool.cli" in arguments else {"tool/__main__.py"}
    assert list_declared_files(tmp_path, "nice", sys.executable, *arguments) == {*files, *main}


def test_files_include_a_module_in_another_environment(tmp_path):
    site = "env/lib/python3.9/site-packages"
    files = {"env/bin/python": "", f"{site}/tool.py": "import library, edited, mapped"}
    files |= {"src/edited.py": "", "my repo/mapped.py": ""}
    origin = f'{{"dir_info": {{"editable": true}}, "url": "{(tmp_path / "my repo").as_uri()}"}}'
    site_files = {
        "library.py": "",
        "a.pth": f"import os\n{tmp_path}/src",
        "b-1.dist-info/direct_url.json": origin,
    }
    write_files(tmp_path, files)
    write_files(tmp_path / site, site_files)
    (tmp_path / "env/bin/python").chmod(0o755)
    assert list_declared_files(tmp_path, str(tmp_path / "env/bin/python"), "-m", "tool") == set(files)


def test_relative_paths_resolve_against_the_initial_working_directory(tmp_path, monkeypatch):
    write_files(tmp_path, {"copy": '#!/bin/sh\ntest -f model.pt && cp "$1" "$2"', "model.pt": ""})
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="not executable"):
        Command(("./copy", "{input}", "{output}"))
    (tmp_path / "copy").chmod(0o755)
    command = Command(("./copy", "{input}", "{output}"))
    monkeypatch.chdir(tmp_path.parent)
    np.testing.assert_allclose(command(SCENE), SCENE.noisy, atol=2e-4)


def test_an_output_of_another_rate_length_and_channel_count_is_read():
    tone = "numpy.sin(numpy.arange(12000) * 2 * numpy.pi * 440 / 48000)[:, None] * [0.2, 0.4]"
    script = f"import sys, numpy, soundfile; soundfile.write(sys.argv[2], {tone}, 48000)"
    quiet = Scene(noisy=SCENE.noisy / 10, rate=16000)
    estimate = Command((sys.executable, "-c", script, "{input}", "{output}"))(quiet)
    expected = 0.3 * np.sin(np.arange(4000) * 2 * np.pi * 440 / 16000)
    np.testing.assert_allclose(estimate[100:-100], expected[100:-100], atol=1e-3)


def test_an_unreadable_output_names_the_program():
    with pytest.raises(ConebenchError, match="the output of sh: "):
        Command(("sh", "-c", 'echo text > "$1"', "{input}", "{output}"))(SCENE)
