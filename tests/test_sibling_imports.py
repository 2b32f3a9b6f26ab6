"""A single-file plugin imports the modules and packages in its directory."""

import importlib.util
import sys

import pytest

import conebench
from conebench.plugin_files import load_module_from_source
from tests.runs import write_plugin_file


def load_plugin(directory, source, siblings):
    for name, text in siblings.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return load_module_from_source(source.encode(), str(directory / "plugin.py"))


def test_modules_and_packages_are_imported_in_every_form(tmp_path):
    source = (
        "import net.layers\nfrom model import model\nfrom blocks.conv import SIZE\nimport net.layers as alias"
    )
    siblings = {
        "model.py": "import net\nmodel = net.DEPTH + 1",
        "net/__init__.py": "from .layers import DEPTH",
        "net/layers.py": "from blocks import conv\nDEPTH = conv.SIZE * 2",
        "blocks/conv.py": "SIZE = 3",
    }
    plugin = load_plugin(tmp_path, source, siblings)
    assert (plugin.SIZE, plugin.net.layers.DEPTH, plugin.model) == (3, 6, 7)
    assert plugin.alias is plugin.net.layers


def test_each_plugin_gets_its_own_model_even_from_the_directory_of_another(tmp_path, monkeypatch):
    source = "def get_name():\n    import model\n    return model.NAME"
    plugins = [load_plugin(tmp_path / name, source, {"model.py": f"NAME = {name!r}"}) for name in "ab"]
    monkeypatch.chdir(tmp_path / "a")
    monkeypatch.syspath_prepend(tmp_path / "a")
    plugins.append(load_plugin(tmp_path / "c", source, {"model.py": "NAME = 'c'"}))
    assert [plugin.get_name() for plugin in plugins * 2] == list("abcabc")


def test_a_sibling_shadows_no_library_and_is_private_to_its_plugin(tmp_path):
    siblings = dict.fromkeys(["pluggy.py", "colorsys.py"], "raise SystemExit") | {"model.py": ""}
    plugin = load_plugin(tmp_path, "import colorsys, model, pluggy", siblings)
    assert (plugin.pluggy, plugin.colorsys) == (sys.modules["pluggy"], sys.modules["colorsys"])
    assert importlib.util.find_spec("model") is None


@pytest.mark.parametrize("engine", ["in_process", "processes", "ray"])
def test_an_edit_of_a_lazily_imported_sibling_gives_new_scores(
    engine, paired_overrides, working_directory, request
):
    if engine == "ray":
        request.getfixturevalue("ray_instance")
    source = f"""
        class Constant:
            unit, bounds, higher_is_better = "", (0, 9), True
            resources = { ({"CPU": 1} if engine == "ray" else {}) }
            def __call__(self, *args, **kwargs):
                from model import SCORE
                return SCORE
    """
    (directory := working_directory / "plugin").mkdir()
    overrides = [
        f"plugins=['{write_plugin_file(directory, source, metrics=['Constant'])}']",
        "metrics=[constant]",
    ]
    overrides += ["+systems.same.outputs=noisy", f"ray.workers={0 if engine == 'in_process' else 1}"]
    for score in (1.0, 2.0):
        (directory / "model.py").write_text(f"SCORE = {score}")
        assert set(conebench.run(*paired_overrides, *overrides).get_panel().scores["same"]) == {score}
