"""The default metrics allocate little beside a long pair."""

import tracemalloc

import numpy as np
import pytest

from conebench.interfaces import Pair
from conebench_plugins.metrics import Estoi, SegSnr, SiSdr, Stoi


@pytest.mark.parametrize(
    ("metric", "max_ratio"), [(SiSdr(), 0.1), (SegSnr(), 0.25), (Stoi(), 1.2), (Estoi(), 1.2)]
)
def test_peak_memory_relative_to_one_signal(metric, max_ratio):
    clean, noise = np.random.default_rng(0).standard_normal((2, 90 * 16000))
    pair = Pair(clean=clean, estimate=clean + noise, rate=16000)
    tracemalloc.start()
    try:
        metric(pair)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < max_ratio * clean.nbytes
