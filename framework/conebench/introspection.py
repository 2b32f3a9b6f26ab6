"""What conebench finds out about a user's model from the object itself: its sample rate and its modules."""

import functools
import inspect
import numbers
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

RATE_NAMES = ("rate", "sample_rate", "sampling_rate", "samplerate", "sr", "fs")
_SETTINGS_NAMES = ("config", "cfg", "hparams")
"""The attributes in which Transformers, Lightning and others keep a model's settings."""
MAX_SEARCH_DEPTH = 4


def find_rate_attributes(model: object) -> dict[str, Any]:
    """By attribute path, each number under a usual name for a sample rate, on the model or what it wraps."""
    owners = {"": model}
    if inspect.ismethod(model):
        owners["__self__."] = model.__self__
    elif isinstance(model, functools.partial):
        return find_rate_attributes(model.func) | _read_rates(model, "")
    elif is_torch_module(wrapped := getattr(model, "module", None)):  # As under DataParallel.
        owners["module."] = wrapped
    rates: dict[str, Any] = {}
    for prefix, owner in owners.items():
        rates |= _read_rates(owner, prefix)
        for name in _SETTINGS_NAMES:
            rates |= _read_rates(getattr(owner, name, None), f"{prefix}{name}.")
    return rates


def _read_rates(owner: object, prefix: str) -> dict[str, Any]:
    rates = {}
    for name in RATE_NAMES:
        value = owner.get(name) if isinstance(owner, dict) else getattr(owner, name, None)
        if getattr(value, "shape", None) in ((), (1,)):  # A buffer or a NumPy scalar.
            value = value.item()  # type: ignore[union-attr]
        if isinstance(value, numbers.Real):
            rates[prefix + name] = value
    return rates


def is_torch_module(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


@contextmanager
def use_evaluation_mode(enhancer: object) -> Iterator[None]:
    """Put each PyTorch module that a call of `enhancer` uses in evaluation mode, and restore it afterwards.

    In training mode, dropout would damage the output, and batch normalisation would learn from the test set.
    """
    if (torch := sys.modules.get("torch")) is None:
        yield
        return
    visited: set[int] = set()
    thread_id = threading.get_ident()

    def set_evaluation_mode(module: Any, *_: object) -> None:
        if torch.compiler.is_compiling() or id(module) in visited or threading.get_ident() != thread_id:
            return
        parts = list(module.modules())
        visited.update(map(id, parts))
        if training_parts := [part for part in parts if part.training]:
            for part in training_parts:
                stack.callback(setattr, part, "training", True)
            with suppress(NotImplementedError):  # An exported model's mode is fixed.
                module.eval()

    with ExitStack() as stack:
        # The search finds modules whose methods are called directly, and the hook those that it cannot reach.
        for module in _find_torch_modules(enhancer, MAX_SEARCH_DEPTH, set()):
            set_evaluation_mode(module)
        stack.enter_context(torch.nn.modules.module.register_module_forward_pre_hook(set_evaluation_mode))
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "Using `torch.compile.*global hooks")
        yield


def _find_torch_modules(value: Any, depth: int, visited: set[int]) -> Iterator[Any]:
    """The modules that a callable refers to, by attribute, closure, global name or bound argument."""
    if is_torch_module(value):
        yield value
        return
    if not depth or id(value) in visited or inspect.ismodule(value) or inspect.isclass(value):
        return
    visited.add(id(value))
    if inspect.isfunction(value):
        referenced = [value.__globals__.get(name) for name in value.__code__.co_names]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # The variable is not assigned yet.
                referenced.append(cell.cell_contents)
        referenced += value.__defaults__ or ()
    elif inspect.ismethod(value):
        referenced = [value.__self__, value.__func__]
    elif isinstance(value, functools.partial):
        referenced = [value.func, *value.args, *value.keywords.values()]
    else:
        referenced = [*getattr(value, "__dict__", {}).values(), vars(type(value)).get("__call__")]
    for child in referenced:
        yield from _find_torch_modules(child, depth - 1, visited)
