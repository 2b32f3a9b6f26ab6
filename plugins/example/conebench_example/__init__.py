from conebench.hooks import hookimpl
from conebench_example.centroid import Centroid
from conebench_example.gate import Noisereduce
from conebench_example.tilt import Tilt


@hookimpl
def conebench_measures() -> dict[str, type]:
    return {"centroid": Centroid}


@hookimpl
def conebench_mappings() -> dict[str, type]:
    return {"tilt": Tilt}


@hookimpl
def conebench_enhancers() -> dict[str, type]:
    return {"noisereduce": Noisereduce}
