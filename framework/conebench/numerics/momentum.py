"""Multiplicative updates, and an accelerated method that reaches the same point as a given number of them.

A plain update is a unit step on the logarithm of the factor. Larger steps with momentum follow the
same path in about the square root of the steps. The momentum is set by the distance that they must
cover: the target is the early-stopped solution, not a lower loss.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from conebench.numerics.arrays import Array
from conebench.numerics.jit import jit

FLOOR = np.float32(1e-12)
"""Keeps float32 factors, and products of two of them, clear of slow denormals."""
MIN_ACCELERATED_ITERATIONS = 30
"""With fewer iterations, a schedule would save almost no steps."""
MAX_ACCELERATED_FACTOR = 10.0
"""The `limit` of an accelerated step."""
_BISECTION_COUNT = 30
_MOMENTUM_RISE_RATE = 6
"""The momentum approaches its peak exponentially, with this many time constants in a schedule."""


class Update(NamedTuple):
    step_size: float = 1.0
    momentum: float = 0.0
    """The fraction of this step's displacement that the next step repeats."""
    lookahead: float = 0.0
    """Where on that displacement the next gradient is evaluated: 0 is Polyak's method, and 1 Nesterov's."""
    limit: float = 1e30
    """No entry grows or shrinks by more than this factor."""


class ScheduleShape(NamedTuple):
    """The shape of a schedule, fitted so that it ends nearest to the plain updates on speech in noise."""

    step_ratio: float
    """The total number of steps, divided by the square root of the number of plain updates."""
    plain_step_ratio: float
    """The same for the steps without momentum, which come first, while the factors are far from any fit."""
    lookahead: float
    step_size: float
    """Without momentum. Updates are unstable above 2."""
    distance_ratio: float
    """The distance to cover, as a fraction of the distance of the plain updates."""


ONE_FACTOR = ScheduleShape(
    step_ratio=1.8, plain_step_ratio=0.2, lookahead=0.0, step_size=1.84, distance_ratio=0.895
)
"""Momentum overshoots in the components that converge fastest, so the distance is reduced."""
BOTH_FACTORS = ScheduleShape(
    step_ratio=4.2, plain_step_ratio=1.2, lookahead=0.6, step_size=1.8, distance_ratio=1.03
)
"""The first updates determine which spectrum each atom converges to. After them, the lookahead keeps the two
factors from oscillating."""


@functools.cache
def build_schedule(iterations: int, shape: ScheduleShape | None) -> tuple[Update, ...]:
    """Steps that end where `iterations` plain updates do. Without a shape, they are those updates."""
    if shape is None or iterations < MIN_ACCELERATED_ITERATIONS:
        return (Update(),) * iterations
    plain_count = round(shape.plain_step_ratio * math.sqrt(iterations))
    count = round(shape.step_ratio * math.sqrt(iterations)) - plain_count
    target_distance, low, high = shape.distance_ratio * iterations - plain_count, 0.0, 1.0
    for _ in range(_BISECTION_COUNT):
        peak = (low + high) / 2
        momenta = [peak * -math.expm1(-_MOMENTUM_RISE_RATE * k / (count + 1)) for k in range(count + 1)]
        step_sizes = [shape.step_size * (1 + m) / (1 + 2 * shape.lookahead * m) for m in momenta[:-1]]
        displacement = distance = 0.0
        for step_size, momentum in zip(step_sizes, momenta, strict=False):
            displacement = momentum * displacement + step_size
            distance += displacement
        low, high = (low, peak) if distance > target_distance else (peak, high)
    # With few updates, the full step size overshoots even without momentum, so the steps are rescaled.
    accelerated_updates = tuple(
        Update(step_size * target_distance / distance, momentum, shape.lookahead, MAX_ACCELERATED_FACTOR)
        for step_size, momentum in zip(step_sizes, momenta[1:], strict=True)
    )
    return (Update(),) * plain_count + accelerated_updates


class Iterate:
    """A factor that is being updated: its `value`, and the `extrapolated` point of the next gradient."""

    def __init__(self, start: Array) -> None:
        self.value = np.maximum(start, FLOOR, dtype=np.float32, order="C")
        self.extrapolated = self.value.copy()
        self._velocity = np.ones_like(self.value)

    def update(self, numerator: Array, denominator: Array, step: Update) -> None:
        """Multiply by the negative part of the gradient, `numerator`, over its positive part."""
        arrays = (self.value, self.extrapolated, self._velocity, numerator, denominator)
        _apply_update(*(array.ravel() for array in arrays), *map(np.float32, step))

    def normalize_rows(self) -> None:
        norms = np.linalg.norm(self.value, axis=1, keepdims=True)
        self.value /= norms
        self.extrapolated /= norms


@jit
def _apply_update(
    value: Array,
    extrapolated: Array,
    velocity: Array,
    numerator: Array,
    denominator: Array,
    step_size: np.float32,
    momentum: np.float32,
    lookahead: np.float32,
    limit: np.float32,
) -> None:
    half_excess, lower_limit = (step_size - np.float32(1)) / np.float32(2), np.float32(1) / limit
    for i in range(len(value)):
        ratio = numerator[i] / max(denominator[i], FLOOR)
        boost = _approximate_power(ratio, half_excess)
        multiplier = min(max(velocity[i] * ratio * boost * boost, lower_limit), limit)
        new_value, new_velocity = max(value[i] * multiplier, FLOOR), _approximate_power(multiplier, momentum)
        value[i], velocity[i] = new_value, new_velocity
        extrapolated[i] = new_value * _approximate_power(new_velocity, lookahead)


@jit
def _approximate_power(base: np.float32, exponent: np.float32) -> np.float32:
    """The first Pade approximant about 1. It vectorises, and is exact for exponents of 0 and 1."""
    plus, minus = np.float32(1) + exponent, np.float32(1) - exponent
    return (plus * base + minus) / (minus * base + plus)
