from importlib.metadata import version

import numpy as np
import pytest
import soundfile

from conebench.cli import main
from conebench.data.corpus import find_noises
from conebench.errors import ConebenchError
from conebench.registry import Registry
from tests.runs import write_package, write_plugin_file


def test_lists_name_kind_package_version_and_options(capsys):
    assert main(["plugins"]) == 0
    assert ["top", "selector", "conebench", version("conebench"), "k=1"] in map(
        str.split, capsys.readouterr().out.splitlines()
    )


HOOK = "from conebench.hooks import hookimpl\n@hookimpl\ndef conebench_{}():\n    return {}"
BROKEN = {
    "importing": ("import no_such_library", "No module named 'no_such_library'"),
    "exiting": ("import sys; print('usage'); sys.exit('no licence')", "SystemExit: no licence"),
    "unparsed": ("def (", "SyntaxError"),
    "misspelt": (HOOK.format("metricz", "{}"), "conebench_metricz"),
    "raising": (HOOK.format("metrics", "1 / 0"), "ZeroDivisionError"),
    "uncallable": (HOOK.format("metrics", "{'mine': 3}"), "must map names to classes"),
    "empty": ("", "registers no plugin"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_one_broken_package_fails_only_lookups_of_its_plugins(name, tmp_path, monkeypatch, capsys):
    source, message = BROKEN[name]
    write_package(tmp_path, f"{name}pack", source)
    monkeypatch.syspath_prepend(tmp_path)
    registry = Registry([write_plugin_file(tmp_path, "class Own: pass", measures=["Own"])])
    assert capsys.readouterr().out == ""
    assert registry.find("metric", "stoi").is_built_in
    assert not registry.find("measure", "own").is_built_in
    with pytest.raises(ConebenchError, match=rf"no metric named mine.*\n.*{name}pack.*{message}"):
        registry.find("metric", "mine")
    assert main(["plugins"]) == 0
    assert message in capsys.readouterr().out


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_file_is_an_error_at_once(name, tmp_path):
    (tmp_path / "mine.py").write_text(BROKEN[name][0])
    with pytest.raises(ConebenchError, match=BROKEN[name][1]):
        Registry([tmp_path / "mine.py"])


def test_a_name_registered_twice_fails_only_its_lookup(tmp_path, monkeypatch, capsys):
    source = write_plugin_file(
        tmp_path, "class Distance: pass\nclass New: pass", measures=["Distance", "New"]
    )
    write_package(tmp_path, "conflictpack", source.read_text())
    monkeypatch.syspath_prepend(tmp_path)
    assert Registry().find("measure", "new").package == "conflictpack"
    message = "Both conflictpack and conebench claim the measure name distance"
    with pytest.raises(ConebenchError, match=message):
        Registry().find("measure", "distance")
    main(["plugins"])
    assert capsys.readouterr().out.count(message) == 1


def test_a_corpus_that_raises_fails_only_runs_that_select_it(tmp_path, monkeypatch, capsys):
    source = """
        class RaisingProbe:
            priority = 1000
            def recognises(self, root): raise KeyError("index")
        class ExitingInit:
            def __init__(self): raise SystemExit(3)
    """
    file = write_plugin_file(tmp_path, source, corpora=["RaisingProbe", "ExitingInit"])
    (tmp_path / "noises").mkdir()
    soundfile.write(tmp_path / "noises/hum.wav", np.ones(100) / 2, 16000)
    with pytest.raises(ConebenchError, match="could not be set up: SystemExit: 3"):
        find_noises(Registry([file]), str(tmp_path / "noises"))
    write_package(tmp_path, "raisingcorpus", file.read_text())
    monkeypatch.syspath_prepend(tmp_path)
    assert [noise.name for noise in find_noises(Registry(), str(tmp_path / "noises"))] == ["hum"]
    assert "corpus raisingprobe of raisingcorpus failed: KeyError: 'index'" in capsys.readouterr().err
    with pytest.raises(ConebenchError, match="corpus exitinginit could not be set up"):
        find_noises(Registry(), str(tmp_path / "noises"), "exitinginit")


def test_what_a_plugin_sets_at_import_is_undone(tmp_path):
    before = np.geterr()
    Registry([write_plugin_file(tmp_path, "np.seterr('raise')\nclass Mine: pass", measures=["Mine"])])
    assert np.geterr() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kk": 2}, "has no option kk. Did you mean k"),
        ({"k": "two"}, "k of the selector top cannot be 'two'"),
    ],
)
def test_options_are_checked(options, message):
    with pytest.raises(ConebenchError, match=message):
        Registry().find("selector", "top").create(**options)
