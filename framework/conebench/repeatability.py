"""Check that a plugin's outputs depend only on its input and the seed."""

from collections.abc import Callable, Sequence

import numpy as np

from conebench.engine.cache_validation import ARRAY_TOLERANCE
from conebench.errors import FatalError
from conebench.numerics.arrays import Array
from conebench.random_state import seed_global_generators, serialize_generator_states

OutputFunction = Callable[[], Sequence[Array]]


class RepeatabilityCheck:
    """Wraps one plugin's calls in one process, and repeats the first call after the second.

    A process that makes only one call has carried no state from one trial to another.
    """

    def __init__(self, label: str, remedy: str) -> None:
        self._label, self._remedy = label, remedy
        self._first: tuple[OutputFunction, int, list[Array]] | None = None
        self._is_complete = False
        self._error_message = ""

    def call(self, compute_outputs: OutputFunction, seed: int) -> Sequence[Array]:
        """`compute_outputs()`, with the global generators seeded by `seed`."""
        if self._error_message:
            raise FatalError(self._error_message)
        seed_global_generators(seed)
        if self._is_complete:
            return compute_outputs()
        if self._first is None:
            seeded_state = serialize_generator_states()
            outputs = compute_outputs()
            if serialize_generator_states() != seeded_state:
                # Building a model on first use draws from the generators too, which later calls will not.
                seed_global_generators(seed)
                outputs = compute_outputs()
            self._first = compute_outputs, seed, [output.copy() for output in outputs]
            return outputs
        outputs = compute_outputs()
        self._repeat_first_call(*self._first)
        self._first, self._is_complete = None, True
        return outputs

    def _repeat_first_call(self, compute_outputs: OutputFunction, seed: int, expected: list[Array]) -> None:
        seed_global_generators(seed)
        if difference := next(filter(None, map(_describe_difference, expected, compute_outputs())), None):
            self._error_message = (
                f"The {self._label} is not deterministic: repeated after another trial with seed={seed}, a "
                f"trial's output {difference}. The scores would depend on the order of the trials. "
                f"{self._remedy}"
            )
            raise FatalError(self._error_message)


def _describe_difference(first: Array, second: Array) -> str | None:
    if first.shape != second.shape:
        return "has another length"
    first, second = first.astype(float), second.astype(float)
    distance, size = np.linalg.norm(first - second), max(np.linalg.norm(first), np.linalg.norm(second))
    return f"differs by {distance / size:.1%}" if distance > ARRAY_TOLERANCE * size else None
