"""A built-in's cache key has the libraries that its module imports, and the files that it declares."""

import sys
from pathlib import Path

import pytest

import conebench_plugins
from conebench.import_graph import find_module_files, list_imports
from conebench.registry import Registry

PACKAGE_DIRECTORY = Path(conebench_plugins.__file__).parent
ENTRIES = [entry for entry in Registry().entries if entry.is_built_in and entry.kind != "corpus"]
EXPECTED_LIBRARIES = {
    **dict.fromkeys(["adaptive_nmf", "adaptive_nmf_generic", "log_mmse"], "scipy"),
    **dict.fromkeys(["best_first", "lcb", "stoi", "estoi"], "scipy"),
    **dict.fromkeys(["pesq_raw", "pesq_nb", "pesq_wb", "pesq_by_rate", "csig", "cbak", "covl"], "pesq"),
    **dict.fromkeys(["dnsmos_sig", "dnsmos_bak", "dnsmos_ovrl"], "onnx onnxruntime"),
    **dict.fromkeys(["codec", "command"], "soundfile"),
    **dict.fromkeys(["lsd", "mcd"], "librosa"),
    "dnsmos_p808": "librosa onnxruntime",
    "gtcrn": "onnxruntime scipy",
    "mask_net": "torch",
    "wer": "opencc regex torch transformers unicode_rbnf whisper_normalizer",
}
"""Apart from NumPy."""


def find_libraries(module):
    paths = find_module_files(
        [module], lambda top: [PACKAGE_DIRECTORY] if top == "conebench_plugins" else [], lambda _: True
    )
    names = {name.partition(".")[0] for path in paths.values() for name in list_imports(path.read_bytes())}
    return names - sys.stdlib_module_names - {"conebench", "conebench_plugins", "numpy"}


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.name)
def test_a_built_in_imports_only_the_libraries_that_it_computes_with(entry):
    assert find_libraries(entry.factory.__module__) == set(EXPECTED_LIBRARIES.get(entry.name, "").split())


def test_every_data_file_in_the_package_is_declared():
    paths = PACKAGE_DIRECTORY.rglob("*.*")
    # `__pycache__` may also contain the code that Numba compiled.
    data_paths = {path for path in paths if path.suffix != ".py" and path.parent.name != "__pycache__"}
    declarations = [getattr(entry.factory, "files", ()) for entry in ENTRIES]
    assert data_paths == {path for files in declarations if not isinstance(files, property) for path in files}
