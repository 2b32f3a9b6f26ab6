"""A trainable enhancer. To write your own, copy this file and `mask_model.py`."""

from dataclasses import dataclass
from pathlib import Path

from conebench.interfaces import Enhancer, Training
from conebench_plugins.extras import require_extra


@dataclass(frozen=True)
class MaskNet:
    """A small mask network in PyTorch, which conebench trains on the experiment's speech and noise."""

    steps: int = 2000
    gpus: float = 0.0

    def __post_init__(self) -> None:
        require_extra("torch", "torch")
        if self.steps < 1:
            raise ValueError(f"steps must be at least 1, not {self.steps}")

    @property
    def resources(self) -> dict[str, float]:
        return {"GPU": self.gpus} if self.gpus else {}

    def fit(self, training: Training, folder: Path) -> None:
        # Imported late, so that listing the plugins does not import PyTorch.
        from conebench_plugins.enhancers import mask_model

        mask_model.fit_network(training, self.steps, folder / "weights.pt", self.gpus)

    def load(self, folder: Path) -> Enhancer:
        from conebench_plugins.enhancers import mask_model

        return mask_model.load_enhancer(folder / "weights.pt", self.gpus)
