"""Process settings for the tests, which must apply before NumPy and PyTorch are imported."""

import gc
import os

from conebench.cli import GC_THRESHOLD
from conebench.engine.cores import SINGLE_THREAD_ENV

gc.set_threshold(GC_THRESHOLD)
# Each pytest-xdist worker has one core. Further OpenMP threads would spend it waiting for each other.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.update(SINGLE_THREAD_ENV)
