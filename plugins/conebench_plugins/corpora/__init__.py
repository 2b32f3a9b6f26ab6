"""The built-in corpora."""

from collections.abc import Callable

from conebench.hooks import hookimpl
from conebench.interfaces import Corpus
from conebench_plugins.corpora.aurora import Aurora
from conebench_plugins.corpora.demand import Demand
from conebench_plugins.corpora.folder import Folder
from conebench_plugins.corpora.librispeech import LibriSpeech
from conebench_plugins.corpora.manifest import Manifest
from conebench_plugins.corpora.noisex import Noisex
from conebench_plugins.corpora.synthetic import Synthetic
from conebench_plugins.corpora.timit import Timit
from conebench_plugins.corpora.vctk import Vctk


@hookimpl
def conebench_corpora() -> dict[str, Callable[..., Corpus]]:
    return {
        "folder": Folder,
        "manifest": Manifest,
        "timit": Timit,
        "aurora": Aurora,
        "librispeech": LibriSpeech,
        "vctk": Vctk,
        "noisex": Noisex,
        "demand": Demand,
        "synthetic": Synthetic,
    }
