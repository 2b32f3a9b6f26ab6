"""Adapting the functions, PyTorch modules and objects that `evaluate` is given to the enhancer interface."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from conebench import contract
from conebench.errors import ConebenchError
from conebench.interfaces import Array, Scene
from conebench.introspection import RATE_NAMES, is_torch_module
from conebench.plugin import Plugin
from conebench.registry import RegistryEntry

USAGE = """Call it like this, where function(noisy, rate) returns the enhanced waveform:
  conebench.evaluate({"mine": function, "mmse": "log_mmse"}, "test_set.clean=DIR", "test_set.noisy=DIR")"""
_WAVEFORM_NAMES = {"noisy", "audio", "x", "y", "wav", "waveform", "signal", "samples", "mix", "mixture"}
"""A callable object whose only parameter has one of these names expects samples, not a `Scene`."""


def create_object_plugin(system_name: str, model: Any, object_number: int) -> Plugin:
    """A plugin that runs `model` in this process. `object_number` makes its name unique."""
    model_name = getattr(model, "__name__", type(model).__name__)
    factory = functools.partial(lambda enhancer: enhancer, _adapt_enhancer(system_name, model))
    entry = RegistryEntry(
        "enhancer", f"{model_name} (Python object {object_number})", factory, "your code", ""
    )
    return Plugin(entry, {}, is_local=True)


class _WaveformEnhancer:
    """Calls `enhance(noisy, rate)`, and forwards the declarations of `model`, such as its `rate`."""

    def __init__(self, model: Any, enhance: Callable[[Any, int], Any]) -> None:
        self._model = model
        self._enhance = enhance
        self.rate = contract.get_declared_rate(model)
        self.trained_on = getattr(model, "trained_on", None)
        self.deterministic = getattr(model, "deterministic", True)
        self.multichannel = contract.is_multichannel(model)
        self.batch_size = contract.get_batch_size(model)

    def __call__(self, scene: Scene) -> Array:
        noisy: Any = scene.noisy
        if is_torch_module(self._model):
            torch = sys.modules["torch"]
            float_parameters = (tensor for tensor in self._model.parameters() if tensor.is_floating_point())
            # `to(tensor)` copies the dtype and the device of the module's parameters.
            noisy = torch.from_numpy(noisy)[None].to(next(float_parameters, torch.empty(0)))
        with self._disable_gradients():
            return _convert_output(self._enhance(noisy, scene.rate))

    def process_batch(self, scenes: list[Scene]) -> list[Array]:
        with self._disable_gradients():
            return [_convert_output(output) for output in self._model.process_batch(scenes)]

    def _disable_gradients(self) -> Any:
        return sys.modules["torch"].no_grad() if is_torch_module(self._model) else contextlib.nullcontext()


def _convert_output(output: Any) -> Array:
    if output is None or isinstance(output, tuple | dict):
        raise ConebenchError(f"returned {type(output).__name__}, not the enhanced waveform alone")
    if hasattr(output, "detach"):
        output = output.detach().cpu()
        output = output.float() if output.is_floating_point() else output
    return np.squeeze(np.asarray(output))


def _adapt_enhancer(name: str, model: Any) -> Any:
    """Return `model` if it is an enhancer already, and otherwise a wrapper that fits its signature."""
    if inspect.isclass(model):
        raise ConebenchError(f"The system {name} is a class. Pass an instance: {model.__name__}(). {USAGE}")
    if contract.is_trainable(model) or (hasattr(model, "process_batch") and not callable(model)):
        return model
    if not callable(model):
        raise ConebenchError(f"The system {name} is {model!r:.60}, which cannot be called. {USAGE}")
    is_module = is_torch_module(model)
    try:
        signature = inspect.signature(model.forward if is_module and not hasattr(model, "graph") else model)
    except ValueError:
        raise ConebenchError(f"The system {name} has no signature that can be inspected. {USAGE}") from None
    parameters = list(signature.parameters.values())
    rate_parameter = next((parameter for parameter in parameters[1:] if parameter.name in RATE_NAMES), None)
    required = [parameter for parameter in parameters[1:] if _is_required(parameter)]
    if rate_parameter and required in ([], [rate_parameter]):
        return _WaveformEnhancer(model, lambda noisy, rate: model(noisy, **{rate_parameter.name: rate}))
    if is_module and not required:
        return _WaveformEnhancer(model, lambda noisy, rate: model(noisy))
    if parameters and not is_module:
        first = parameters[0]
        takes_positional_rate = len(required) == 1 and required[0].kind != first.KEYWORD_ONLY
        if takes_positional_rate or first.kind == first.VAR_POSITIONAL:
            return _WaveformEnhancer(model, model)
        is_function = inspect.isroutine(getattr(model, "func", model))
        takes_scene = first.name == "scene" or (not is_function and first.name not in _WAVEFORM_NAMES)
        if takes_scene and not required:
            return model
    raise ConebenchError(f"The system {name} takes {signature}, not (noisy, rate). {USAGE}")


def _is_required(parameter: inspect.Parameter) -> bool:
    is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not is_variadic
