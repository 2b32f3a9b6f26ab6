import numpy as np
import pytest

import conebench


def test_compares_two_cones_by_name():
    wedge, ray = np.eye(2), np.array([[3.0], [3.0]])
    assert conebench.affinity(mixture=wedge, noise=ray) == pytest.approx(0.5**0.5)
    assert conebench.affinity(mixture=ray, noise=wedge) == pytest.approx(0, abs=1e-12)
    assert conebench.affinity(mixture=ray, noise=wedge, measure="hausdorff") == pytest.approx(0.5**0.5)


def test_cones_with_different_bin_counts_are_rejected():
    with pytest.raises(conebench.ConebenchError, match="same bins"):
        conebench.affinity(mixture=np.eye(2), noise=np.eye(3))
