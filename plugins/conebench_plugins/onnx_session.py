"""onnxruntime sessions, on the device that a plugin reserved."""

import contextlib
import io
import os
from pathlib import Path
from typing import Any

from conebench.errors import ConebenchError

CUDA_PROVIDER = "CUDAExecutionProvider"


def create_onnx_session(model: Path | bytes, *, gpu: bool) -> Any:
    """A session with at most this worker's thread count. With `gpu`, raise unless it runs on CUDA."""
    # onnxruntime sends usage data to Microsoft unless this is set before the import.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", "").split(",")[0] or 0)
    if not gpu:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    # This finds the CUDA libraries that pip installed. It reports failures on standard output.
    with contextlib.redirect_stdout(io.StringIO()) as loader_output:
        onnxruntime.preload_dlls()
    reason = f"{CUDA_PROVIDER} is unavailable"
    if CUDA_PROVIDER in onnxruntime.get_available_providers():
        try:
            # TF32, the default, keeps only 10 bits of each mantissa.
            session = onnxruntime.InferenceSession(
                model, options, providers=[(CUDA_PROVIDER, {"use_tf32": 0})], enable_fallback=False
            )
        except RuntimeError as error:
            reason = str(error)
        else:
            session.disable_fallback()  # Older releases ignore `enable_fallback`.
            if CUDA_PROVIDER in session.get_providers():
                return session
    details = "; ".join([reason, *loader_output.getvalue().splitlines()])
    raise ConebenchError(
        f"the option gpus is above 0, but onnxruntime cannot use CUDA ({details}). "
        "Install 'onnxruntime-gpu[cuda,cudnn]' in place of onnxruntime, or set gpus=0"
    )
