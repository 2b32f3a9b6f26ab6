"""The columns of `scores.parquet` and `pool.parquet`, which `docs/run-folder.md` documents.

Every list of a run's columns is derived from the definitions here.
"""

import math
from typing import Any, NamedTuple

ColumnTypes = dict[str, Any]
"""The type of each column, by name: `int`, `float` or `str`, and with `| None` if it may be null."""


class ScoreRow(NamedTuple):
    """The cells of one trial, system and metric. A field with a default is an optional column."""

    system: str
    metric: str
    noisy: float
    enhanced: float
    error: str | None
    fault: str | None
    delay: int | None
    choice: str | None
    notes: str | None
    weight: float = math.nan
    text: str | None = None
    noisy_weight: float = math.nan
    noisy_text: str | None = None
    clean: float = math.nan
    clean_text: str | None = None
    transcript: str | None = None


SCORE_COLUMNS: ColumnTypes = dict(ScoreRow.__annotations__)
OPTIONAL_SCORE_COLUMNS = tuple(ScoreRow._field_defaults)
"""A run has each of these only if some row has a value in it, so older runs may lack any of them."""
POOL_COLUMNS: ColumnTypes = {
    "base": str,
    "member": str,
    "kind": str,
    "name": str,
    "value": float,
    "gain": float,
    "error": str | None,
}
STANDARD_LABEL_COLUMNS: ColumnTypes = {"speaker": str, "utterance": str, "noise": str, "snr_db": float}
"""Both tables start with these, even if the test set lacks the labels."""
RESERVED_COLUMNS = frozenset({"utterance", "digest", "reference", "gain", *SCORE_COLUMNS, *POOL_COLUMNS})
"""A user's label with one of these names gets the suffix `_label`."""
