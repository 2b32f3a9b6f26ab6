"""The learned gain rule: a small residual network over bands and frames, in NumPy.

Activations are batch x frames x width. Each layer reads the width as groups of neighbouring bands, and
shares its weights among the groups: first single bands, then fours, then the whole spectrum.
`build_network` is the only definition of the architecture. Training converts its layers to PyTorch.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from conebench.numerics.arrays import Array
from conebench_plugins.enhancers.frames import BAND_CENTRES_HZ

BAND_COUNT = len(BAND_CENTRES_HZ)
FEATURE_COUNT = 8
COMPRESSION_EXPONENT = 0.5
"""The network predicts the gain to this power."""


@dataclass(frozen=True, eq=False)
class ConvLayer:
    """A ReLU, then a convolution. It has three taps along a dilated axis, or one tap if there is none."""

    weight: Array
    """taps x inputs x outputs."""
    bias: Array
    """groups x outputs."""
    frame_dilation: int = 0
    group_dilation: int = 0
    has_relu: bool = True

    def get_side_tap_slices(self) -> list[tuple[tuple[slice, ...], tuple[slice, ...]]]:
        """The (output, input) slices of the second and the third tap. The first tap is the centre."""
        offset = self.frame_dilation or self.group_dilation * self.weight.shape[2]
        leading_axes = (slice(None),) * (1 if self.frame_dilation else 2)
        early, late = (*leading_axes, slice(None, -offset)), (*leading_axes, slice(offset, None))
        return [(early, late), (late, early)] if offset else []

    def __call__(self, values: Array) -> Array:
        rows = (np.maximum(values, 0) if self.has_relu else values).reshape(-1, self.weight.shape[1])
        shape = (*values.shape[:2], -1)
        result = (rows @ self.weight[0]).reshape(shape)
        result += self.bias.ravel()
        for weight, (target, source) in zip(self.weight[1:], self.get_side_tap_slices(), strict=True):
            result[target] += (rows @ weight).reshape(shape)[source]
        return result


Layer: TypeAlias = "ConvLayer | Sequence[Layer]"
"""A nested list is a residual branch: its result is added to its input."""


def build_network(seed: int = 0) -> list[Layer]:
    """An untrained network, whose residual branches start near zero."""
    rng = np.random.default_rng(seed)

    def build_layer(
        group_count: int,
        inputs: int,
        outputs: int,
        dilation: tuple[int, int] = (0, 0),
        init_scale: float = 0.3,
    ) -> ConvLayer:
        """`dilation` is (frames, groups)."""
        taps = 3 if any(dilation) else 1
        weight = rng.standard_normal((taps, inputs, outputs), np.float32)
        weight *= init_scale / (taps * inputs) ** 0.5
        bias = np.zeros((group_count, outputs), np.float32)
        return ConvLayer(weight, bias, *dilation, has_relu=inputs != FEATURE_COUNT)

    def build_residual_blocks(group_count: int, width: int, *dilations: tuple[int, int]) -> list[Layer]:
        return [[build_layer(group_count, width, width, dilation)] for dilation in dilations]

    band_channels, group_channels, spectrum_channels = 16, 48, 128
    groups_of_four = BAND_COUNT // 4
    spectrum_branch: list[Layer] = [
        build_layer(1, groups_of_four * group_channels, spectrum_channels, init_scale=1),
        *build_residual_blocks(1, spectrum_channels, (1, 0), (2, 0), (4, 0), (8, 0), (16, 0)),
        build_layer(1, spectrum_channels, groups_of_four * group_channels),
    ]
    group_branch: list[Layer] = [
        build_layer(groups_of_four, 4 * band_channels, group_channels, init_scale=1.4),
        *build_residual_blocks(groups_of_four, group_channels, (1, 0), (0, 1), (3, 0), (0, 3)),
        spectrum_branch,
        *build_residual_blocks(groups_of_four, group_channels, (6, 0), (0, 1), (1, 0)),
        build_layer(groups_of_four, group_channels, 4 * band_channels),
    ]
    return [
        build_layer(BAND_COUNT, FEATURE_COUNT, band_channels, (0, 1), init_scale=1.4),
        group_branch,
        *build_residual_blocks(BAND_COUNT, band_channels, (1, 0)),
        build_layer(BAND_COUNT, band_channels, 1),
    ]


def iter_parameters(layers: Sequence[Layer]) -> Iterator[Array]:
    for layer in layers:
        yield from (layer.weight, layer.bias) if isinstance(layer, ConvLayer) else iter_parameters(layer)


def compute_logits(layers: Sequence[Layer], values: Array) -> Array:
    """Map batch x frames x (BAND_COUNT * FEATURE_COUNT) to batch x frames x BAND_COUNT."""
    for layer in layers:
        if isinstance(layer, ConvLayer):
            values = layer(values)
        else:
            branch = compute_logits(layer, values)
            values = np.add(branch, values, out=branch)
    return values


def apply_sigmoid(logits: Array) -> Array:
    """The logistic function, in a form that cannot overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


def compute_features(bands: Array, speech: Array, noise: Array, *, own_speaker: bool) -> Array:
    """The network's input, frames x (BAND_COUNT * FEATURE_COUNT). Bands above the Nyquist frequency are 0.

    The arguments are magnitudes, bands x frames, and `bands` has a mean of 1. The shipped weights were
    trained with these offsets and scales, so a change to them requires retraining.
    """
    y, s, n = (np.log(magnitudes + 1e-4) for magnitudes in (bands, speech, noise))
    low, median = np.quantile(y, [0.15, 0.5], axis=1, keepdims=True)
    mean = np.log(bands.mean(axis=1, keepdims=True) + 1e-4)
    planes = [
        (y + 1) / 2,
        y - n,
        np.maximum(s - n, -6) / 2,
        np.maximum(np.logaddexp(s, n) - y, -3),
        y - low - 1,
        y - median,
        (y - mean) / 2,
        0.5 if own_speaker else -0.5,
    ]
    result = np.zeros((bands.shape[1], BAND_COUNT, FEATURE_COUNT), np.float32)
    for index, plane in enumerate(planes):
        result[:, : len(bands), index] = np.transpose(plane)
    return result.reshape(len(result), -1)
