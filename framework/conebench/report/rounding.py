"""Round a metric's numbers for display, as table cells or as text."""

import math
from dataclasses import replace
from decimal import Decimal

from conebench.report.table_model import NumericCell, round_number
from conebench.results.panel import Panel

_SYMMETRY_TOLERANCE = 1e-9
"""An interval whose two halves differ by less than this rounding error is displayed with ±."""


def get_unit(panel: Panel) -> str:
    return panel.metadata.metrics[panel.metric].unit


def round_score(panel: Panel, value: float) -> Decimal | None:
    """Round decibels to two decimals, and scores on short scales, such as PESQ and STOI, to three."""
    return round_number(value, 2 if get_unit(panel) == "dB" else 3)


def build_number_cell(panel: Panel, value: float, *, signed: bool = False) -> NumericCell:
    return NumericCell(round_score(panel, value), signed=signed)


def build_interval_cell(panel: Panel, low: float, high: float) -> NumericCell:
    return NumericCell(
        low=round_score(panel, low), high=round_score(panel, high) if math.isfinite(low) else None
    )


def build_mean_cell(panel: Panel, system: str) -> NumericCell:
    """Build the cell of a system's mean gain or score, with its interval and its status."""
    if system not in panel.ranked_systems:
        return add_system_status(NumericCell(), panel, system)
    mean, low, high = panel.ranking.loc[system, ["mean", "low", "high"]]
    if math.isclose(high - mean, mean - low, abs_tol=_SYMMETRY_TOLERANCE):
        cell = NumericCell(margin=round_score(panel, high - mean))
    else:
        cell = build_interval_cell(panel, low, high)
    cell = replace(cell, value=round_score(panel, mean), signed=panel.quantity == "gain")
    return add_system_status(cell, panel, system)


def add_system_status(cell: NumericCell, panel: Panel, system: str) -> NumericCell:
    """Return `cell` with whether the metric applies to `system`, and how many trials `system` failed."""
    return replace(
        cell, is_applicable=system not in panel.inapplicable_systems, failed_count=int(panel.failed[system])
    )


def format_number(panel: Panel, value: float, *, signed: bool = False) -> str:
    return str(build_number_cell(panel, value, signed=signed))


def format_with_unit(panel: Panel, value: float, *, signed: bool = True) -> str:
    """Append the unit only if it is dB. Other units are names of scales, such as MOS."""
    text = format_number(panel, value, signed=signed)
    return f"{text} dB" if get_unit(panel) == "dB" else text


def format_interval(panel: Panel, low: float, high: float) -> str:
    return str(build_interval_cell(panel, low, high))
