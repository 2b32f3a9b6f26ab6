"""Seed the global random generators of Python, NumPy and PyTorch for a plugin's call."""

import pickle
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


def seed_global_generators(seed: int, *, with_unused_gpus: bool = False) -> None:
    """A seed for a GPU that is not in use yet cannot be undone, so only workers set `with_unused_gpus`."""
    if with_unused_gpus and (torch := sys.modules.get("torch")):
        torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    for generator in _list_torch_generators():
        generator.manual_seed(seed)


@contextmanager
def preserve_global_generators() -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    torch_states = [(generator, generator.get_state()) for generator in _list_torch_generators()]
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
        for generator, state in torch_states:
            generator.set_state(state)


def _list_torch_generators() -> list[Any]:
    torch = sys.modules.get("torch")
    if torch is None:
        return []
    return [torch.default_generator, *(torch.cuda.default_generators if torch.cuda.is_initialized() else ())]


def serialize_generator_states() -> bytes:
    torch_states = [generator.get_state().numpy().tobytes() for generator in _list_torch_generators()]
    return pickle.dumps((random.getstate(), np.random.get_state(), torch_states))  # noqa: NPY002
