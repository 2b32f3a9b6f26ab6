import hashlib
import importlib.metadata
import os
import sys
from pathlib import Path

import numpy as np
import pytest

from conebench import fingerprint
from conebench.dependencies import get_library_versions, hash_module_source
from conebench.errors import ConebenchError
from conebench.fingerprint import (
    find_option_paths,
    hash_array,
    hash_file_stats,
    hash_path,
)
from conebench.plugin_files import load_module_from_source


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def install_distribution(site, name, files, **metadata_files):
    """Lay a distribution out as pip does."""
    metadata_files |= {
        "METADATA": f"Name: {name}\nVersion: 1.0",
        "RECORD": "\n".join(f"{file},," for file in files),
    }
    write_files(site, files | {f"{name}-1.0.dist-info/{file}": text for file, text in metadata_files.items()})


def is_digest_changed_by_edit(module, path):
    before = hash_module_source(module)
    path.write_text(path.read_text() + "\nedited = True")
    return hash_module_source(module) != before


def test_follows_a_modules_imports_and_nothing_else(tmp_path, monkeypatch):
    files = {
        "__init__": "from . import measure, other",
        "measure": "import numpy\ndef call():\n    from .deep import helper",
        "deep/helper": "from followed.constants import K",
        "constants": "K = 1",
        "other": "",
    }
    (tmp_path / "followed/deep").mkdir(parents=True)
    for name, source in files.items():
        (tmp_path / f"followed/{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    before = hash_module_source("followed.measure")
    (tmp_path / "followed/other.py").write_text("changed = True")
    assert hash_module_source("followed.measure") == before
    (tmp_path / "followed/constants.py").write_text("K = 2")
    assert hash_module_source("followed.measure") != before
    assert get_library_versions("followed.measure") == {"numpy": importlib.metadata.version("numpy")}


def test_a_metrics_key_covers_its_library():
    assert "pesq" in get_library_versions("conebench_plugins.metrics.pesq")


def test_comments_docstrings_and_formatting_do_not_change_the_digest(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def hash_source(source):
        (tmp_path / "laidout.py").write_text(source)
        return hash_module_source("laidout")

    baseline = hash_source("K = 1\ndef f(x):\n    return g(x, 'a')")
    assert baseline == hash_source(
        '"""Top."""\nK = (1)  # why\n"""Of K."""\n\ndef f(x):\n  "Of f."\n  return g(\n x, "a",\n)'
    )
    others = ["K = 1.0", "K = True", "K = '1'", "K = 1", "K = [[1], 2]", "K = [[1, 2]]", "K = (", "K = ["]
    others += ["if a:\n  b\n  c", "if a:\n  b\nc", "if a:\n  b\nelse:\n  c"]
    assert len({baseline, *map(hash_source, others)}) == len(others) + 1


def test_an_edit_to_a_plugin_in_site_packages_changes_the_digest(tmp_path, monkeypatch):
    site = tmp_path / "site-packages"
    imports = "import sitehelper, sitereleased, sitemodel, siteloose, siteconda\n"
    files = {
        "sitepack/__init__.py": "",
        "sitepack/gain.py": imports + "importlib.import_module('sitepack.late')",
        "sitepack/late.py": "",
        "sitehelper.py": "",
    }
    local_origin = {"direct_url.json": '{"dir_info": {}, "url": "file:///model"}'}
    install_distribution(site, "sitepack", files)
    install_distribution(site, "released", {"sitereleased/__init__.py": ""})
    install_distribution(site, "model", {"sitemodel.py": ""}, **local_origin)
    install_distribution(site, "built", {"siteconda.py": ""}, INSTALLER="conda", **local_origin)
    write_files(site, {"siteloose.py": ""})
    monkeypatch.syspath_prepend(site)
    for name in [*files, "sitemodel.py", "siteloose.py"]:
        assert is_digest_changed_by_edit("sitepack.gain", site / name), name
    assert get_library_versions("sitepack.gain") == {"built": "1.0", "released": "1.0"}


def test_an_edit_to_a_module_beside_a_single_file_plugin_changes_the_digest(tmp_path):
    source = b"def call():\n    sys.path.append(HERE)\n    from besidenet.layers import Gain"
    files = {
        "besidenet/__init__.py": "from . import registered",
        "besidenet/registered.py": "",
        "besidenet/layers.py": "from ..beyond import nothing\nimport besideutil",
        "besideutil.py": "",
    }
    write_files(tmp_path, files)
    module = load_module_from_source(source, str(tmp_path / "plugin.py")).__name__
    assert all(is_digest_changed_by_edit(module, tmp_path / name) for name in files)
    assert "besidenet" not in sys.modules


def test_an_arrays_digest_is_of_its_values_in_order():
    grid = np.arange(12, dtype=np.float32).reshape(3, 4)
    for array in (grid, grid.T, grid[0, ::2], grid[0, ::-1], grid[:0], grid > 3):
        assert hash_array(array) == hashlib.sha256(array.tobytes()).hexdigest()[:32]


def test_finds_the_paths_that_options_name(tmp_path, monkeypatch):
    write_files(
        tmp_path, dict.fromkeys(["work/a.pt", "work/lr=1/b.pt", "work/c/d.pt", "work/log", "home/e.pt"], "")
    )
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    os.mkfifo("pipe")
    os.symlink("log", "link")
    options = {
        "argv": ["model=a.pt", "--set=model=lr=1/b.pt", {"deep": [Path("c")]}, "--x=~/e.pt", "a.pt"],
        "none": [
            "",
            "x=",
            ".",
            "/",
            "~",
            "/dev/null",
            "/dev/stdout",
            "pipe",
            "link",
            "\0",
            "x" * 5000,
            3,
            None,
        ],
    }
    paths = find_option_paths(options, [Path.cwd(), Path("log")])
    names = ["work/a.pt", "work/lr=1/b.pt", "work/c", "home/e.pt"]
    assert paths == [tmp_path / name for name in names]


def test_a_directory_digest_ignores_caches_and_link_cycles(tmp_path):
    write_files(tmp_path, {"one/w": "1", "two/w": "2"})
    (tmp_path / "best").symlink_to("one")
    ignored = [tmp_path / "logs"]
    before = hash_path(tmp_path, ignored), hash_file_stats([tmp_path], ignored)
    write_files(tmp_path, {"__pycache__/a.pyc": "", "one/.git/HEAD": "", "logs/today": ""})
    for name, target in {"one/loop": "..", "up": "..", "self": "self", "gone": "nowhere"}.items():
        (tmp_path / name).symlink_to(target)
    os.mkfifo(tmp_path / "pipe")
    assert (hash_path(tmp_path, ignored), hash_file_stats([tmp_path], ignored)) == before
    (tmp_path / "best").unlink()
    (tmp_path / "best").symlink_to("two")
    assert hash_path(tmp_path, ignored) != before[0]
    assert hash_file_stats([tmp_path], ignored) != before[1]


def test_a_directory_over_the_limits_is_rejected(tmp_path, monkeypatch):
    with open(tmp_path / "sparse", "wb") as file:
        file.truncate(fingerprint.MAX_BYTES + 1)
    with pytest.raises(ConebenchError, match=r"20,000 files or 20 GB.*scratch"):
        hash_path(tmp_path)
    write_files(tmp_path, dict.fromkeys(["sparse", "a", "b"], ""))
    monkeypatch.setattr(fingerprint, "MAX_FILES", 2)
    with pytest.raises(ConebenchError, match="more than 2 files"):
        hash_path(tmp_path)


def test_the_stat_digest_changes_with_each_change_to_the_files(tmp_path):
    weights, directory = tmp_path / "w.pt", tmp_path / "directory"

    def replace_with_the_same_size_and_time():
        (tmp_path / "new").write_text("33")
        os.utime(tmp_path / "new", ns=(0, weights.stat().st_mtime_ns))
        (tmp_path / "new").replace(weights)

    changes = [
        lambda: None,
        lambda: weights.write_text("1"),
        lambda: weights.write_text("22"),
        replace_with_the_same_size_and_time,
        lambda: write_files(directory, {"a": "", "deep/b": ""}),
        lambda: (directory / "a").unlink(),
        weights.unlink,
    ]
    stat_digests = set()
    for change in changes:
        change()
        stat_digests |= {hash_file_stats([weights, directory]), hash_file_stats([weights, directory])}
    assert len(stat_digests) == len(changes)
