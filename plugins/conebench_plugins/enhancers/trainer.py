"""The PyTorch training loop. Importing this module imports PyTorch."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from conebench.errors import ConebenchError

MOMENTUM = 0.93
WEIGHT_DECAY = 0.05
WARMUP_STEP_COUNT = 100
MAX_GRADIENT_NORM = 1.0
ADAM_RATE_FACTOR = 0.4
"""Adam's learning rate, relative to Muon's."""


def train_model(
    model: torch.nn.Module,
    losses: Iterable[torch.Tensor],
    steps: int,
    learning_rate: float,
    progress: Callable[[float], object] = lambda fraction: None,
) -> None:
    """Take one optimiser step on optimiser of the first `steps` losses, which must be computed lazily.

    The learning rate warms up over WARMUP_STEP_COUNT steps, or a tenth of a shorter run, and decays linearly
    to zero over the second half. `progress` is called with the completed fraction of the steps.
    """

    def compute_rate_factor(step_index: int) -> float:
        warmup = (step_index + 1) / min(WARMUP_STEP_COUNT, steps / 10)
        decay = 2 * (1 - (step_index + 1) / (steps + 1))
        return min(warmup, 1, decay)

    optimisers = _create_optimisers(model, learning_rate)
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(optimiser, compute_rate_factor) for optimiser in optimisers
    ]
    model.train()
    for step, loss in zip(range(1, steps + 1), losses, strict=False):
        if not loss.isfinite():
            raise ConebenchError(
                f"the training diverged at step {step} of {steps}: the loss is {loss.item()}"
            )
        model.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(model.parameters(), MAX_GRADIENT_NORM)
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            schedule.step()
        progress(step / steps)
    model.eval()


def _create_optimisers(model: torch.nn.Module, learning_rate: float) -> list[torch.optim.Optimizer]:
    """Muon (orthogonalised momentum) for weight matrices, with outputs first, and Adam for the rest."""
    matrices: list[torch.Tensor] = []
    others: list[torch.Tensor] = []
    for name, value in model.named_parameters():
        is_matrix = "weight" in name.split(".")[-1] and 1 < len(value) < value.numel()
        if value.requires_grad:
            (matrices if is_matrix else others).append(value)
    return [
        _Muon([{"params": matrices}], {"lr": learning_rate}),
        torch.optim.Adam([{"params": others}], ADAM_RATE_FACTOR * learning_rate, betas=(MOMENTUM, 0.99)),
    ]


class _Muon(torch.optim.Optimizer):
    """`torch.optim.Muon` works in bfloat16, which doubles a fit's time on a processor without it."""

    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weight in (parameter for parameter in group["params"] if parameter.grad is not None):
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            update = weight.grad.lerp(momentum.lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM).flatten(1)
            step_scale = 0.2 * max(update.shape) ** 0.5  # Matches the RMS of Adam's updates.
            direction = _orthogonalise_matrix(update).reshape(weight.shape)
            change = step_scale * direction + WEIGHT_DECAY * weight.data
            weight.data -= group["lr"] * change


def _orthogonalise_matrix(matrix: torch.Tensor) -> torch.Tensor:
    """Bring the singular values near 1, by the five Newton-Schulz steps of Jordan and others (2024)."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalise_matrix(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix
