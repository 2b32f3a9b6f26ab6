"""The built-in measures."""

from collections.abc import Callable

from conebench.hooks import hookimpl
from conebench.interfaces import Measure
from conebench_plugins.measures.contrast import Contrast
from conebench_plugins.measures.cosine import Cosine
from conebench_plugins.measures.distance import Distance
from conebench_plugins.measures.hausdorff import Hausdorff
from conebench_plugins.measures.noise_floor import NoiseFloor
from conebench_plugins.measures.orientation import Orientation
from conebench_plugins.measures.volume import Volume


@hookimpl
def conebench_measures() -> dict[str, Callable[..., Measure]]:
    return {
        "contrast": Contrast,
        "cosine": Cosine,
        "distance": Distance,
        "hausdorff": Hausdorff,
        "noise_floor": NoiseFloor,
        "orientation": Orientation,
        "volume": Volume,
    }
