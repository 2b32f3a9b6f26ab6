import numpy as np
import pytest
from scipy.stats import rankdata

from conebench.errors import ConebenchError
from conebench_plugins.selectors import Combined, Schulze, Top


def create_ballots(counts):
    """One row of affinities for each voter, from rankings of members named A, B, ..."""
    rows = [[-order.index(name) for name in sorted(order)] for order in counts]
    return np.repeat(np.array(rows, float), list(counts.values()), axis=0)


@pytest.mark.parametrize("selector", [Top, Schulze])
class TestRanking:
    def test_one_measure_gives_its_own_order(self, selector):
        affinities = np.array([[0.2, 0.9, -1.0, 0.5]])
        assert selector()(affinities) == [1]
        assert selector(k=3)(affinities) == [1, 3, 0]

    def test_ties_go_to_the_lower_index(self, selector):
        assert selector(k=3)(np.array([[0.0, 1.0, 1.0, 0.0]])) == [1, 2, 0]
        assert selector()(create_ballots({"ABC": 1, "BCA": 1, "CAB": 1})) == [0]

    def test_a_pool_smaller_than_k_is_selected_entirely(self, selector):
        assert selector(k=5)(np.array([[0.0, 1.0]])) == [1, 0]

    def test_selection_depends_only_on_ranks(self, selector):
        affinities = np.random.default_rng(0).random((4, 9))
        assert selector(k=9)(affinities) == selector(k=9)(np.log(affinities) * [[1], [1e6], [1e-6], [3]])

    def test_no_measure_is_rejected(self, selector):
        with pytest.raises(ConebenchError, match="at least one measure"):
            selector()(np.empty((0, 3)))

    def test_k_below_one_is_rejected(self, selector):
        with pytest.raises(ValueError, match="k must"):
            selector(k=0)


def test_top_orders_by_mean_rank():
    affinities = np.random.default_rng(0).integers(0, 5, (4, 12)).astype(float)
    expected = np.argsort(rankdata(-affinities, axis=1).mean(axis=0), kind="stable")
    assert Top(k=12)(affinities) == expected.tolist()


def test_schulze_resolves_the_textbook_cycle():
    votes = {"ACBED": 5, "ADECB": 5, "BEDAC": 8, "CABED": 3, "CAEBD": 7, "CBADE": 2, "DCEBA": 7, "EBADC": 8}
    assert "".join("ABCDE"[i] for i in Schulze(k=5)(create_ballots(votes))) == "EACBD"


def test_schulze_follows_a_majority_that_mean_rank_overrules():
    affinities = create_ballots({"ABCD": 2, "BCDA": 1})
    assert (Schulze()(affinities), Top()(affinities)) == ([0], [1])


@pytest.mark.parametrize("measures", [0, 2])
def test_combined_takes_every_member(measures):
    assert Combined()(np.zeros((measures, 3))) == [0, 1, 2]
