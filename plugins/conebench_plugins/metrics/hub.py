"""Resolving a Whisper model from Hugging Face, or from a directory."""

import contextlib
import json
import os
from pathlib import Path

from conebench.errors import ConebenchError, format_suggestion
from conebench_plugins.extras import import_auxiliary_module

_DOWNLOAD_PATTERNS = ["*.json", "merges.txt", "model.safetensors", "model-*.safetensors"]
_REQUIRED_PATTERNS = (
    "config.json",
    "generation_config.json",
    "*processor_config.json",
    "tokenizer_config.json",
    "*.safetensors",
)


def resolve_model_directory(model: str, *, download: bool) -> Path:
    """A cached model is never updated, so its scores are reproducible and no request is sent."""
    if (directory := Path(model).expanduser()).is_dir():
        return directory
    if model.count("/") != 1 or model.startswith(("/", ".", "~")):
        raise ConebenchError(f"model={model} is neither a directory nor a name such as openai/whisper-small")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    client = import_auxiliary_module("huggingface_hub")
    constants = import_auxiliary_module("huggingface_hub.constants")

    # Some mirrors recommend a timeout of decades, which overflows the client's system call.
    vars(constants)["HF_HUB_ETAG_TIMEOUT"] = min(constants.HF_HUB_ETAG_TIMEOUT, 86_400)
    with contextlib.suppress(OSError):
        directory = Path(
            client.snapshot_download(model, allow_patterns=_DOWNLOAD_PATTERNS, local_files_only=True)
        )
        if not _find_missing_files(directory) or not download:
            return directory
    if not download:
        raise ConebenchError(
            f"{model} is not in this node's cache. Copy it to each node, and set model=DIRECTORY"
        )
    try:
        return Path(client.snapshot_download(model, allow_patterns=_DOWNLOAD_PATTERNS))
    except Exception as error:
        raise ConebenchError(
            f"{model} could not be downloaded ({type(error).__name__}). Check the name and the connection, "
            "or set model=DIRECTORY to use a local copy."
        ) from error


def validate_whisper_model(directory: Path, language: str) -> None:
    if missing_files := _find_missing_files(directory):
        raise ConebenchError(
            f"{directory} lacks {', '.join(missing_files)}. Use save_pretrained on model and processor."
        )
    config, generation = (json.loads((directory / name).read_bytes()) for name in _REQUIRED_PATTERNS[:2])
    if config.get("model_type") != "whisper":
        raise ConebenchError(f"{directory} has model_type={config.get('model_type')}, not whisper.")
    languages = [token.strip("<|>") for token in generation.get("lang_to_id") or ["en"]]
    if language not in languages:
        raise ConebenchError(
            f"the model does not support language={language}. {format_suggestion(language, languages)}"
        )


def _find_missing_files(directory: Path) -> list[str]:
    return [name for name in _REQUIRED_PATTERNS if not any(directory.glob(name))]
