"""One rank across many metrics, averaged as in the URGENT challenge, from the paired tests.

In each metric, a system ranks behind those that are reliably ahead of it, and shares its rank with those that
it ties with. The ranks are averaged within each category of metric, and then over the categories, so that a
category's weight does not depend on its number of metrics.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from conebench.numerics.arrays import Array
from conebench.results.panel import Panel

DRAW_COUNT = 1000
"""The number of random orders in which ties are broken."""
COLUMNS = ["system", "place", "mean_rank", "first", "place_low", "place_high"]
_TIE_DECIMALS = 9
"""Mean ranks that differ only by rounding error are tied."""


def select_ranked_panels(panels: Sequence[Panel], systems: list[str]) -> list[Panel]:
    """The `panels` whose metric ranks some of the `systems`, and applies to all of them."""
    return [
        panel
        for panel in panels
        if set(panel.ranked_systems) & set(systems) and not set(panel.inapplicable_systems) & set(systems)
    ]


def rank_across_metrics(panels: Sequence[Panel], systems: list[str]) -> pd.DataFrame:
    """The rows of ranks.csv, best first. `first` and the range of `place` come from random tie-breaking."""
    if len(panels) < 2 or len(systems) < 2 or not (panels := select_ranked_panels(panels, systems)):
        return pd.DataFrame(columns=COLUMNS)
    # Row 0 breaks no tie. Each random order is paired with its reverse, so tied systems win equally often.
    priorities = np.random.default_rng(0).normal(size=(DRAW_COUNT // 2, len(systems)))
    priorities = np.vstack([np.zeros(len(systems)), priorities, -priorities])
    tie_losses = (1 + np.sign(priorities[:, None, :] - priorities[:, :, None])) / 2
    ranks_by_category = defaultdict(list)
    for panel in panels:
        outcomes = _build_outcome_matrix(panel, systems)
        losses = np.where(outcomes == 0, tie_losses, outcomes < 0)
        # Ranks start at 1: a system's tie with itself counts as half a loss, and 0.5 is added.
        ranks_by_category[panel.metadata.metrics[panel.metric].category].append(losses.sum(axis=2) + 0.5)
    category_ranks = {category: np.mean(ranks, axis=0) for category, ranks in ranks_by_category.items()}
    mean_ranks = np.mean(list(category_ranks.values()), axis=0)
    overall_ranks = pd.DataFrame(mean_ranks.round(_TIE_DECIMALS)).rank(axis=1, method="min").to_numpy(int)
    is_first = overall_ranks[1:] == 1
    table = pd.DataFrame(
        {
            "system": systems,
            "place": overall_ranks[0],
            "mean_rank": mean_ranks[0],
            "first": (is_first / is_first.sum(axis=1, keepdims=True)).mean(axis=0),
            "place_low": overall_ranks.min(axis=0),
            "place_high": overall_ranks.max(axis=0),
            **{f"rank_{category}": ranks[0] for category, ranks in category_ranks.items()},
        }
    )
    return table.sort_values("place", kind="stable", ignore_index=True)


def _build_outcome_matrix(panel: Panel, systems: list[str]) -> Array:
    """Systems x systems: 1 where the row is reliably ahead, -1 where it is behind, and 0 for a tie.

    A system that failed most trials is behind every system that did not.
    """
    is_ranked = np.isin(systems, panel.ranked_systems).astype(int)
    outcomes = is_ranked[:, None] - is_ranked
    for pair in panel.differences.query("different").itertuples():
        if pair.system in systems and pair.other in systems:
            row, column = systems.index(pair.system), systems.index(pair.other)
            outcomes[row, column], outcomes[column, row] = np.sign(pair.mean), -np.sign(pair.mean)
    return outcomes
