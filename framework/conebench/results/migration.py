"""Reading run directories of every format. No other module knows how earlier formats differ.

Earlier formats are migrated in memory: the files are not rewritten, and `format` keeps its stored value.
"""

import json
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import TypeAdapter, ValidationError

from conebench.errors import ConebenchError
from conebench.provenance import CURRENT_FORMAT, FaultSource, RunMetadata
from conebench.results.files import read_file

_FORMAT_1_LABELS = ["speaker", "utterance", "noise", "snr_db"]
REQUIRED_SCORE_COLUMNS = (
    *_FORMAT_1_LABELS,
    "system",
    "metric",
    "noisy",
    "enhanced",
    "gain",
    "choice",
    "error",
)
"""The columns that scores.parquet has in every format."""

# What the built-in metrics of formats 1 and 2 declare in format 3. No plugin can reuse their names.
_FAILURE_SCORES = {
    "stoi": 0.0,
    "estoi": 0.0,
    "si_sdr": -50.0,
    "wer": 1.0,
    "lsd": 60.0,
    "mcd": 25.0,
    "wss": 200.0,
}
_PHASE_SENSITIVE_METRICS = {"si_sdr", "segsnr", "cbak"}


@dataclass(frozen=True)
class SweepIndex:
    """The content of sweep.json."""

    id: str
    run_directories: list[Path]
    failures: dict[str, str]
    """The error message of each point that failed."""


def read_provenance(path: Path) -> dict[str, Any]:
    """Read the provenance.json at `path`, and add the keys of the current format that it lacks."""
    version = read_file(path, json.loads, "format")["format"]
    if version not in range(1, CURRENT_FORMAT + 1):
        raise ConebenchError(
            f"{path.parent} has format {version!r}, and this release reads up to {CURRENT_FORMAT}. "
            "Upgrade conebench."
        )
    stored = read_file(path, json.loads, "identity", "data", "metrics", "systems")
    try:
        provenance = migrate_provenance(stored)
        parse_metadata(provenance)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise ConebenchError(f"Cannot read {path}: key {key} is invalid: {first['msg']}.") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise ConebenchError(f"Cannot read {path} as format {version}: {error!r}.") from error
    return provenance


def read_metadata(path: Path) -> RunMetadata:
    """Read the provenance.json at `path`, in any format."""
    return parse_metadata(read_provenance(path))


def parse_metadata(provenance: dict[str, Any]) -> RunMetadata:
    """Validate `provenance`, which has the keys of the current format."""
    return _get_metadata_adapter().validate_python(provenance)


@cache
def _get_metadata_adapter() -> TypeAdapter[RunMetadata]:
    return TypeAdapter(RunMetadata)


def read_sweep_index(directory: Path) -> SweepIndex:
    """Read sweep.json. Earlier sweeps have none, and consist of all the runs in `directory`."""
    if (directory / "sweep.json").is_file():
        index = read_file(directory / "sweep.json", json.loads, "id", "runs", "failures")
        return SweepIndex(index["id"], [directory / name for name in index["runs"]], index["failures"])
    runs = {
        path.parent: read_metadata(path)
        for path in directory.glob("*/provenance.json")
        if "-earlier-" not in path.parent.name
    }
    run_directories = sorted(runs, key=lambda path: (runs[path].created, path))
    latest_sweep = runs[run_directories[-1]].sweep if runs else None
    return SweepIndex(latest_sweep.id if latest_sweep else "", run_directories, {})


def migrate_scores(scores: pd.DataFrame, version: int) -> pd.DataFrame:
    """Add the columns of the current format to the `scores` of format `version`."""
    if version > 1:
        return scores
    fault = pd.Series(None, scores.index, object).mask(~np.isfinite(scores.gain), FaultSource.SYSTEM.value)
    return scores.assign(
        digest=None,
        # Without digests, the names of the speaker and the utterance identify a reference.
        reference=scores.speaker + "/" + scores.utterance,
        delay=pd.Series(pd.NA, scores.index, "Int64"),
        notes=None,
        fault=fault.mask(scores.noisy.isna(), FaultSource.TRIAL.value),
    )


def migrate_provenance(provenance: dict[str, Any]) -> dict[str, Any]:
    """Add the keys of the current format."""
    if provenance["format"] <= 1:
        provenance = _migrate_format_1(provenance)
    if provenance["format"] <= 2:
        provenance = _parse_repeating_noises(_migrate_format_2(provenance))
    return provenance


def _migrate_format_1(provenance: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has only mixed test sets and intrusive metrics, and no fingerprints of plugins or speakers."""
    data = provenance["data"]
    noise_groups = {name: noise["group"] for name, noise in data["noise"]["noises"].items()}
    speakers = {name: {"fingerprint": None} | speaker for name, speaker in data["speech"]["speakers"].items()}
    return provenance | {
        "labels": list(_FORMAT_1_LABELS),
        "test_set": "mixed",
        "noisy": True,
        "factors": {"speaker": {}, "noise": noise_groups},
        "undamaged": None,
        "baseline": None,
        "notes": [],
        "data": data | {"speech": data["speech"] | {"speakers": speakers}},
        "plugins": [
            {"summary": "", "fingerprint": None, "models": {}} | plugin for plugin in provenance["plugins"]
        ],
        "metrics": {
            name: {"category": "intrusive"} | metric for name, metric in provenance["metrics"].items()
        },
        "systems": {
            name: system | {"outputs": None, "trained_on": None}
            for name, system in provenance["systems"].items()
        },
        "examples": [_migrate_format_1_example(example) for example in provenance["examples"]],
    }


def _migrate_format_1_example(example: dict[str, Any]) -> dict[str, Any]:
    """Format 1 saves only the leader's output, and selects the worst trial by gain instead of by score."""
    return example | {
        "label": "least_gain" if example["label"] == "worst" else example["label"],
        "trial": {label: example[label] for label in _FORMAT_1_LABELS},
        "score": None,
        "digest": None,
        "outputs": {example["system"]: example["enhanced"]},
    }


def _migrate_format_2(provenance: dict[str, Any]) -> dict[str, Any]:
    """Format 2 has no failure scores and no alignments, and lists unmatched files only among its notes."""
    prefixes = tuple(
        f"{system['outputs']} has " for system in provenance["systems"].values() if system["outputs"]
    )
    return provenance | {
        "metrics": {
            name: _migrate_format_2_metric(name, metric) for name, metric in provenance["metrics"].items()
        },
        "alignments": {},
        "noisy_alignment": None,
        "unmatched": [note for note in provenance["notes"] if note.startswith(prefixes)],
    }


def _migrate_format_2_metric(name: str, metric: dict[str, Any]) -> dict[str, Any]:
    worst_bound = metric["bounds"][0 if metric["higher_is_better"] else 1]
    return metric | {
        "unit": str(metric["unit"] or ""),  # It was stored as the plugin declared it, such as None.
        "failure_score": _FAILURE_SCORES.get(name, worst_bound),
        "phase_sensitive": name in _PHASE_SENSITIVE_METRICS,
        "level_sensitive": True,
    }


def _parse_repeating_noises(provenance: dict[str, Any]) -> dict[str, Any]:
    """Format 2 names the repeating noises only in a note, which lists eight if there are more than nine."""
    pattern = r"The test stretch repeats the training stretch in (.*)\. That flatters"
    match = next(filter(None, (re.match(pattern, note) for note in provenance["notes"])), None)
    if match is None:
        return provenance
    noise = provenance["data"]["noise"]
    repeating = [
        name for name in noise["noises"] if re.search(rf"(^|, | and ){re.escape(name)}(, | and |$)", match[1])
    ]
    systems = {
        name: system | {"knows": [*system["knows"], "test stretch"]} if "noise" in system["knows"] else system
        for name, system in provenance["systems"].items()
    }
    return provenance | {
        "data": provenance["data"] | {"noise": noise | {"repeating": repeating}},
        "systems": systems,
    }
