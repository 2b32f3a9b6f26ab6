"""The public functions, which the command line also calls, and the pipeline behind them.

Start at `pipeline.py`. Its steps are in `plan.py`, `fits.py`, `trials.py`, `metadata.py`, `record.py` and
`views.py`.
"""

import os
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]
