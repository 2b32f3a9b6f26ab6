"""The seven pluggy hooks. Each only registers: it returns plugin classes by name."""

from collections.abc import Callable, Mapping

import pluggy

from conebench import interfaces

hookimpl = pluggy.HookimplMarker("conebench")
_hookspec = pluggy.HookspecMarker("conebench")

HOOKS: dict[interfaces.Kind, str] = {
    "measure": "conebench_measures",
    "selector": "conebench_selectors",
    "mapping": "conebench_mappings",
    "enhancer": "conebench_enhancers",
    "metric": "conebench_metrics",
    "degradation": "conebench_degradations",
    "corpus": "conebench_corpora",
}


@_hookspec
def conebench_measures() -> Mapping[str, Callable[..., interfaces.Measure]]:
    raise NotImplementedError


@_hookspec
def conebench_selectors() -> Mapping[str, Callable[..., interfaces.Selector]]:
    raise NotImplementedError


@_hookspec
def conebench_mappings() -> Mapping[str, Callable[..., interfaces.Mapping]]:
    raise NotImplementedError


@_hookspec
def conebench_enhancers() -> Mapping[str, Callable[..., interfaces.Enhancer]]:
    raise NotImplementedError


@_hookspec
def conebench_metrics() -> Mapping[str, Callable[..., interfaces.Metric]]:
    raise NotImplementedError


@_hookspec
def conebench_degradations() -> Mapping[str, Callable[..., interfaces.Degradation]]:
    raise NotImplementedError


@_hookspec
def conebench_corpora() -> Mapping[str, Callable[..., interfaces.Corpus]]:
    raise NotImplementedError
