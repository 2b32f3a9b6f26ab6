"""Training the gain network: its layers in PyTorch, and the loss. Importing this module imports PyTorch."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from conebench.numerics.arrays import Array
from conebench_plugins.enhancers import gain_network
from conebench_plugins.enhancers.frames import BAND_CENTRES_HZ
from conebench_plugins.enhancers.trainer import train_model

LEARNING_RATE = 4e-3
BAND_WEIGHTS = np.interp(
    BAND_CENTRES_HZ, [0, 100, 350, 1000, 3500, 5000], [0.1, 0.3, 1, 1.5, 2.5, 1.2]
).astype("f")
"""Each band's weight in the loss: highest where speech has little energy but matters to intelligibility."""


class TorchConv(nn.Module):
    """A trainable copy of a `gain_network.ConvLayer`. Its weight is outputs x taps x inputs."""

    def __init__(self, conv: gain_network.ConvLayer) -> None:
        super().__init__()
        self.conv = conv
        self.weight = nn.Parameter(torch.tensor(conv.weight).permute(2, 0, 1).contiguous())
        self.bias = nn.Parameter(torch.tensor(conv.bias))

    def forward(self, values: Tensor) -> Tensor:
        conv, weight = self.conv, self.weight.to(values.dtype)
        rows = (values.relu() if conv.has_relu else values).unflatten(2, (-1, weight.shape[2]))
        # conv2d expects channels first, and the taps in the order of their input positions.
        kernel = weight.roll(1, dims=1).unsqueeze(2 if conv.frame_dilation else 1).permute(0, 3, 1, 2)
        padding = conv.frame_dilation, conv.group_dilation
        result = nn.functional.conv2d(
            rows.permute(0, 3, 1, 2), kernel, padding=padding, dilation=[size or 1 for size in padding]
        )
        return (result.permute(0, 2, 3, 1) + self.bias.to(values.dtype)).flatten(2)

    def store(self) -> None:
        """Copy the trained parameters into the NumPy layer."""
        self.conv.weight[:] = self.weight.detach().permute(1, 2, 0).numpy()
        self.conv.bias[:] = self.bias.detach().numpy()


class ResidualBranch(nn.Module):
    def __init__(self, branch: nn.Module) -> None:
        super().__init__()
        self.branch = branch

    def forward(self, values: Tensor) -> Tensor:
        return values + self.branch.forward(values)


def convert_to_torch(layers: Sequence[gain_network.Layer]) -> nn.Sequential:
    return nn.Sequential(
        *(
            TorchConv(layer)
            if isinstance(layer, gain_network.ConvLayer)
            else ResidualBranch(convert_to_torch(layer))
            for layer in layers
        )
    )


def fit_network(
    batches: Iterable[Sequence[Array]], steps: int, progress: Callable[[float], object], *, bfloat16: bool
) -> list[gain_network.Layer]:
    """Train a new network on batches of the output of `generate_examples`."""
    layers = gain_network.build_network()
    model = convert_to_torch(layers)

    def compute_loss(batch: Sequence[Array]) -> Tensor:
        """The mean of the examples' RMS errors, so that hard examples do not dominate."""
        features, targets, weights = map(torch.from_numpy, batch)
        gains = model(features.to(torch.bfloat16 if bfloat16 else torch.float32)).float().sigmoid()
        errors = (gains - targets).square() * weights * torch.from_numpy(BAND_WEIGHTS)
        return torch.sqrt(errors.mean(dim=(1, 2)) + 1e-3).mean()

    train_model(model, map(compute_loss, batches), steps, LEARNING_RATE, progress)
    for module in model.modules():
        if isinstance(module, TorchConv):
            module.store()
    return layers
