"""Evaluate speech enhancers under unseen noises and speakers.

Names are imported on first use, to keep the start-up time of the command line short.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from conebench.api.affinity import affinity
    from conebench.api.enhance import enhance
    from conebench.api.evaluate import evaluate
    from conebench.api.mix import mix
    from conebench.api.runner import run, sweep
    from conebench.api.score import score
    from conebench.errors import ConebenchError
    from conebench.report.run import load_run, load_sweep

_MODULES_BY_NAME = {
    "ConebenchError": "errors",
    "affinity": "api.affinity",
    "enhance": "api.enhance",
    "load_run": "report.run",
    "load_sweep": "report.run",
    "evaluate": "api.evaluate",
    "mix": "api.mix",
    "run": "api.runner",
    "score": "api.score",
    "sweep": "api.runner",
}
__all__ = [
    "ConebenchError",
    "affinity",
    "enhance",
    "evaluate",
    "load_run",
    "load_sweep",
    "mix",
    "run",
    "score",
    "sweep",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'conebench' has no attribute {name!r}")
    return getattr(importlib.import_module(f"conebench.{_MODULES_BY_NAME[name]}"), name)
