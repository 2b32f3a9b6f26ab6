"""Running DNSMOS's P.835 network on overlapping windows, without recomputing the overlap.

Nearly all of its cost is in four 3 x 3 convolutions of the spectrogram, before the first pooling. A window
that starts a second later has the same values there, except within four frames of either window's ends.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from conebench.interfaces import Array
from conebench_plugins.onnx_session import create_onnx_session

HOP = 160
"""The hop of the network's spectrogram, in samples."""
RECEPTIVE_RADIUS = 4
"""In frames to either side: one for each convolution."""


class OverlappingWindows:
    def __init__(self, path: Path, *, gpu: bool) -> None:
        model = onnx.load(path)
        nodes = list(model.graph.node)
        pooling_index = next(index for index, node in enumerate(nodes) if node.op_type == "MaxPool")
        first_conv_index = pooling_index - 2 * RECEPTIVE_RADIUS  # Each convolution has its ReLU.
        parts = (
            nodes[:first_conv_index],
            nodes[first_conv_index : pooling_index + 1],
            nodes[pooling_index + 1 :],
        )
        self._spectrogram, self._convolutions, self._remaining_layers = (
            create_onnx_session(_extract_submodel(model, part), gpu=gpu) for part in parts
        )

    def __call__(self, windows: Iterable[tuple[int, Array]]) -> Iterator[Array]:
        """Yield the network's outputs for each (start, samples). A start must be a multiple of 2 * HOP."""
        previous_start, pooled = None, np.empty(0)
        for start, samples in windows:
            frames = _run_session(self._spectrogram, samples[None])
            frame_count = frames.shape[2]
            shift = frame_count if previous_start is None else (start - previous_start) // HOP
            if (tail_start := frame_count - shift - RECEPTIVE_RADIUS) > RECEPTIVE_RADIUS:
                reused = pooled[:, :, (shift + RECEPTIVE_RADIUS) // 2 : (frame_count - RECEPTIVE_RADIUS) // 2]
                head = _run_session(self._convolutions, frames[:, :, : 2 * RECEPTIVE_RADIUS])[
                    :, :, : RECEPTIVE_RADIUS // 2
                ]
                tail = _run_session(self._convolutions, frames[:, :, tail_start - RECEPTIVE_RADIUS :])[
                    :, :, RECEPTIVE_RADIUS // 2 :
                ]
                pooled = np.concatenate([head, reused, tail], axis=2)
            else:
                pooled = _run_session(self._convolutions, frames)
            previous_start = start
            yield _run_session(self._remaining_layers, pooled)[0]


def _extract_submodel(model: Any, nodes: list[Any]) -> bytes:
    """A serialised model of only these consecutive `nodes`, which accepts an input of any size."""
    used_names = {name for node in nodes for name in node.input}
    ends = nodes[0].input[0], nodes[-1].output[0]
    inputs, outputs = (
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)] for name in ends
    )
    graph = onnx.helper.make_graph(
        nodes,
        "part",
        inputs,
        outputs,
        [tensor for tensor in model.graph.initializer if tensor.name in used_names],
    )
    return bytes(
        onnx.helper.make_model(
            graph, opset_imports=model.opset_import, ir_version=model.ir_version
        ).SerializeToString()
    )


def _run_session(session: Any, values: Array) -> Array:
    return np.asarray(
        session.run(None, {session.get_inputs()[0].name: np.ascontiguousarray(values, np.float32)})[0]
    )
