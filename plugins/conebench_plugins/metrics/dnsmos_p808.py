"""DNSMOS P.808: one score from a network on mel spectrograms."""

from pathlib import Path

import numpy as np

from conebench.interfaces import Array
from conebench_plugins.metrics.dnsmos import RATE, Dnsmos, Network
from conebench_plugins.onnx_session import create_onnx_session

HOP = 160
"""In samples: 10 ms."""


class DnsmosP808(Dnsmos):
    """DNSMOS P.808: an earlier network's prediction, with no reference, of the overall rating."""

    model = "model_v8.onnx"

    @staticmethod
    def load_network(path: Path, gpu: bool) -> Network:
        session = create_onnx_session(path, gpu=gpu)
        return lambda windows: (
            session.run(None, {"input_1": _compute_mel_levels(window[:-HOP]).astype(np.float32)[None]})[0][0]
            for _, window in windows
        )


def _compute_mel_levels(samples: Array) -> Array:
    """The network's input, frames x 120 mel bands, with the parameters of Microsoft's script."""
    import librosa

    power = librosa.feature.melspectrogram(y=samples, sr=RATE, n_fft=321, hop_length=HOP, n_mels=120)
    return np.asarray(librosa.power_to_db(power, ref=np.max).T / 40 + 1)
