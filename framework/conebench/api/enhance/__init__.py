"""Enhance your own recordings: an array, a file or a directory."""

from typing import Any

from conebench.api.enhance.files import FileOutcome, enhance_files
from conebench.api.enhance.system import System
from conebench.numerics.arrays import Array

__all__ = ["FileOutcome", "System", "enhance", "enhance_files"]


def enhance(noisy: Array, rate: int, enhancer: str | None = None, **settings: Any) -> Array:
    """The enhanced array, frames or frames x channels, in float32 on the input's scale.

    The settings are `System`'s: `options`, `speech`, `noise`, `pool`, `measure`, `plugins`, `seed`
    and `workers`. For many arrays, create one `System` and call it, so that it learns its dictionaries once.
    """
    return System(enhancer, **settings)(noisy, rate)
