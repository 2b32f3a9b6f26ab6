"""The network of `mask_net`, its loss, and inference. Tensors are batch x frames x bands (x channels).

Frames are 16 ms apart and bands are fixed in hertz, so one network serves any rate.
"""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from conebench.interfaces import Array, Enhancer, Scene, Training
from conebench_plugins.enhancers.frames import (
    BAND_CENTRES_HZ,
    apply_spectral_gain,
    build_interpolation_matrix,
    build_pooling_matrix,
    create_stft,
)
from conebench_plugins.enhancers.trainer import train_model
from conebench_plugins.torch_device import disable_tf32, select_device

BATCH_SIZE = 4
EXAMPLE_SECONDS = 2.0
LEARNING_RATE = 5e-3
COMPRESSION_EXPONENT = 0.3
"""The loss compares magnitudes raised to this power, which approximates loudness."""
MASK_EXPONENT = 1.3
"""At inference the mask is raised to this power, which removes more noise and a little more speech."""
BAND_WEIGHTS = np.interp(BAND_CENTRES_HZ, [0, 350, 3500, 5000], [0.1, 1, 2.5, 1.2])
"""Each band's weight in the loss: highest where speech has little energy but matters to intelligibility."""


class ChannelsLastConv(nn.Conv2d):
    """A convolution over frames and bands, with the channels on the last axis."""

    def forward(self, values: Tensor) -> Tensor:
        return super().forward(values.movedim(-1, 1)).movedim(1, -1)


class ResidualSequential(nn.Sequential):
    def forward(self, values: Tensor) -> Tensor:
        return values + super().forward(values.relu()).view_as(values)


def build_time_block(channel_count: int, dilation: int) -> ResidualSequential:
    return ResidualSequential(
        ChannelsLastConv(channel_count, channel_count, (3, 1), padding=(dilation, 0), dilation=(dilation, 1))
    )


def build_frequency_block(channel_count: int, dilation: int) -> ResidualSequential:
    return ResidualSequential(
        ChannelsLastConv(channel_count, channel_count, (1, 3), padding=(0, dilation), dilation=(1, dilation))
    )


def build_network(seed: int = 0) -> nn.Module:
    """The network from `compute_features` to the compressed mask.

    Most layers work on groups of four bands. The middle block works on the whole spectrum.
    """
    group_channels, spectrum_channels, group_count = 32, 64, len(BAND_CENTRES_HZ) // 4
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return nn.Sequential(
            ChannelsLastConv(3, group_channels, (3, 8), stride=(1, 4), padding=(1, 2)),
            build_time_block(group_channels, 2),
            build_frequency_block(group_channels, 2),
            ResidualSequential(
                nn.Flatten(2),
                nn.Linear(group_count * group_channels, spectrum_channels),
                nn.Unflatten(2, (1, spectrum_channels)),
                *(build_time_block(spectrum_channels, dilation) for dilation in (1, 3, 9)),
                nn.ReLU(),
                nn.Linear(spectrum_channels, group_count * group_channels),
            ),
            build_time_block(group_channels, 1),
            build_frequency_block(group_channels, 1),
            nn.ReLU(),
            nn.Linear(group_channels, 4),
            nn.Flatten(2),
            nn.Sigmoid(),
        )


def pool_bands(magnitudes: Array, rate: int) -> Tensor:
    """Map (batch x) bins x frames to (batch x) frames x bands. Bands above the Nyquist frequency are 0."""
    pooled = torch.from_numpy(build_pooling_matrix(rate, magnitudes.shape[-2]) @ magnitudes).mT
    return nn.functional.pad(pooled, (0, len(BAND_CENTRES_HZ) - pooled.shape[-1]))


def compute_features(noisy: Tensor) -> Tensor:
    """Three level-invariant channels: the log spectrum, alone and relative to two means of each band."""
    normalised = noisy / noisy.mean((1, 2), keepdim=True) + 1e-3
    log = normalised.log()
    return torch.stack([(log + 1) / 2, log - log.mean(1, True), log - normalised.mean(1, True).log()], -1)


def iter_losses(network: nn.Module, training: Training, device: torch.device) -> Iterator[Tensor]:
    """Yield each batch's loss: the mean of its examples' RMS errors, so that easy examples matter too."""
    stft, mixtures = create_stft(training.rate, hop_ms=16), training.mixtures(EXAMPLE_SECONDS)
    band_weights = torch.tensor(BAND_WEIGHTS, dtype=torch.float32, device=device)
    while True:
        pairs = islice(mixtures, BATCH_SIZE)
        magnitudes = np.abs([[stft.forward(signal) for signal in pair] for pair in pairs])
        noisy, clean = pool_bands(magnitudes, training.rate).to(device).unbind(1)
        estimate = network(compute_features(noisy)) * noisy**COMPRESSION_EXPONENT
        target = clean.minimum(noisy) ** COMPRESSION_EXPONENT
        rms_errors = (band_weights * (estimate - target) ** 2).mean((1, 2)).sqrt()
        yield (rms_errors / noisy.mean((1, 2)) ** COMPRESSION_EXPONENT).mean()


def fit_network(training: Training, steps: int, path: Path, gpus: float) -> None:
    device = select_device(gpus)
    network = build_network(training.seed).to(device)
    with disable_tf32(device):
        train_model(network, iter_losses(network, training, device), steps, LEARNING_RATE, training.progress)
    torch.save(network.cpu().state_dict(), path)


def load_enhancer(path: Path, gpus: float) -> Enhancer:
    device = select_device(gpus)
    network = build_network().to(device).requires_grad_(False).eval()
    network.load_state_dict(torch.load(path, weights_only=True))

    def enhance_scene(scene: Scene) -> Array:
        def compute_gains(magnitudes: Array) -> Array:
            # These frames are 8 ms apart, so the network gets every other one.
            mask = network(compute_features(pool_bands(magnitudes[None, :, ::2], scene.rate).to(device))).mT
            mask = nn.functional.interpolate(mask, magnitudes.shape[1], mode="linear", align_corners=True)
            interpolation = build_interpolation_matrix(scene.rate, len(magnitudes))
            compressed_mask = mask[0, : interpolation.shape[1]].cpu().numpy()
            return interpolation @ compressed_mask ** (MASK_EXPONENT / COMPRESSION_EXPONENT)

        with disable_tf32(device):
            return apply_spectral_gain(scene.noisy, scene.rate, compute_gains)

    return enhance_scene
