"""The device that a PyTorch plugin reserved. Importing this module imports PyTorch."""

from contextlib import AbstractContextManager, nullcontext

import torch

from conebench.errors import ConebenchError


def select_device(gpus: float) -> torch.device:
    """The CPU if `gpus` is 0, even where a GPU is visible. Otherwise CUDA, or an error."""
    if not gpus:
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise ConebenchError(
            f"the option gpus is {gpus:g}, but PyTorch {torch.__version__} finds no usable CUDA device. "
            "Check the NVIDIA driver, CUDA_VISIBLE_DEVICES and that PyTorch is a CUDA build, or set gpus=0"
        )
    return torch.device("cuda")


def disable_tf32(device: torch.device) -> AbstractContextManager[object]:
    """Use deterministic float32 convolutions. cuDNN's default, TF32, keeps only 10 bits of each mantissa."""
    if device.type != "cuda":
        return nullcontext()
    return torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
