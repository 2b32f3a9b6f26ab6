"""Call plugins on copies of their inputs, and validate their declarations and results.

A message about a result has no subject, since the caller prefixes it with the plugin: "enhancer NAME: ".
"""

import inspect
import math
import numbers
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from conebench.audio.files import resample_audio
from conebench.errors import ConebenchError, NonFiniteAudioError, Unscorable
from conebench.interfaces import (
    Adaptation,
    Array,
    Degradation,
    Enhancer,
    Mapping,
    Measure,
    Metric,
    Mixture,
    Pair,
    Scene,
    Score,
    Selector,
    Trainable,
    Training,
)
from conebench.introspection import find_rate_attributes, use_evaluation_mode
from conebench.numerics.arrays import normalize_columns
from conebench.provenance import MetricMetadata
from conebench.text import format_list

if TYPE_CHECKING:
    from conebench.interfaces import Dictionary

VALID_SAMPLE_RATES = range(1000, 384_001)
"""In Hz. The lower limit rejects a rate in kHz, and an attribute such as a learning rate."""
_MAX_LISTED_TRIALS = 10


class PluginContractError(ConebenchError):
    """A plugin's declaration or result violates its protocol."""


def call_measure(plugin: Measure, mixture: Mixture, noise: "Dictionary") -> float:
    return _check_finite_number(plugin(mixture, noise))


def call_selector(plugin: Selector, affinities: Array) -> Array:
    """Return the distinct indices of the selected pool members, in ascending order."""
    indices = np.asarray(plugin(affinities.copy()))
    member_count = affinities.shape[1]
    if indices.ndim != 1 or indices.dtype.kind not in "iu" or not len(indices):
        raise PluginContractError(f"returned {indices.tolist()!r:.60}, expected a list of at least one index")
    if indices.min() < 0 or indices.max() >= member_count:
        raise PluginContractError(
            f"returned {indices.tolist()!r:.60}, expected indices from 0 to {member_count - 1}"
        )
    return np.unique(indices)


def call_mapping(plugin: Mapping, adaptation: Adaptation) -> Array:
    """Return the adapted atoms in float32, normalised to unit length."""
    atoms = np.asarray(plugin(adaptation))
    bin_count = len(adaptation.frames)
    if atoms.ndim != 2 or len(atoms) != bin_count:
        raise PluginContractError(f"returned shape {atoms.shape}, expected {bin_count} bins x atoms")
    if not np.isfinite(atoms).all() or (atoms < 0).any() or not atoms.any():
        raise PluginContractError("the returned atoms must be finite, non-negative and not all zero")
    return normalize_columns(atoms).astype(np.float32)


def find_missing_input(plugin: Enhancer, available_inputs: Collection[str]) -> str | None:
    """The first of "clean", "speech" and "noise" that is in `plugin.needs` but not `available_inputs`."""
    needs = getattr(plugin, "needs", ())
    return next(
        (need for need in ("clean", "speech", "noise") if need in needs and need not in available_inputs),
        None,
    )


def get_declared_rate(plugin: object, label: str = "enhancer") -> int | None:
    """The value of `rate` or, without that, of another usual name for a sample rate."""
    if (rate := getattr(plugin, "rate", None)) is not None:
        if rate not in VALID_SAMPLE_RATES:
            raise PluginContractError(
                f"The {label} declares rate={rate!r}, which must be its sample rate in Hz."
            )
        return int(rate)
    rates = {
        name: int(value)
        for name, value in find_rate_attributes(plugin).items()
        if value in VALID_SAMPLE_RATES
    }
    if len(set(rates.values())) > 1:
        attributes = " and ".join(f"{name}={value}" for name, value in rates.items())
        raise PluginContractError(
            f"The {label} has {attributes}. Set its attribute rate to the sample rate of its input."
        )
    return next(iter(rates.values()), None)


def get_batch_size(plugin: object, label: str = "plugin") -> int:
    """How many inputs the plugin takes in one call of `process_batch`; 1 if it does not ask for batches."""
    batch_size = getattr(plugin, "batch_size", 1)
    if not callable(getattr(plugin, "process_batch", None)):
        return 1  # The attribute may be a training setting.
    if not hasattr(plugin, "batch_size") or not isinstance(batch_size, numbers.Integral) or batch_size < 1:
        raise PluginContractError(
            f"The {label} has process_batch, so it must declare batch_size as a positive integer."
        )
    return int(batch_size)


def _call_plugin(plugin: Any, inputs: Sequence[Any]) -> Sequence[Any]:
    """One result for each input, from `process_batch` if the plugin asks for batches."""
    if get_batch_size(plugin) == 1 and callable(plugin):
        return [plugin(item) for item in inputs]
    results = plugin.process_batch(list(inputs))
    if not hasattr(results, "__len__") or len(results) != len(inputs):
        raise PluginContractError(
            f"process_batch returned {results!r:.60} for {len(inputs)} inputs, expected a result for each"
        )
    return list(results)


def call_enhancer(plugin: Enhancer, scene: Scene, rate: int | None = None) -> Array:
    return call_enhancer_batch(plugin, [scene], rate)[0]


def call_enhancer_batch(plugin: Enhancer, scenes: Sequence[Scene], rate: int | None = None) -> list[Array]:
    """Each output in float32, at its scene's rate. The enhancer works at `rate`, or at the one it declares.

    A multichannel enhancer gets channels x samples, and its output has that shape or one channel.
    """
    rate = rate or get_declared_rate(plugin)
    inputs = [_copy_scene(scene, rate or scene.rate, is_multichannel(plugin)) for scene in scenes]
    shapes = [scene.noisy.shape for scene in inputs]  # The plugin may resize its copy.
    with use_evaluation_mode(plugin):
        outputs = _call_plugin(plugin, inputs)
    return [
        _check_output(np.asarray(output), shape, rate or scene.rate, scene)
        for output, shape, scene in zip(outputs, shapes, scenes, strict=True)
    ]


def is_multichannel(plugin: object) -> bool:
    return bool(getattr(plugin, "multichannel", False))


def _copy_scene(scene: Scene, rate: int, multichannel: bool) -> Scene:
    def copy_samples(samples: Array) -> Array:
        return np.array(resample_audio(samples.T, scene.rate, rate).T, np.float32, order="C")

    noisy = copy_samples(np.atleast_2d(scene.noisy) if multichannel else scene.noisy)
    return replace(
        scene, noisy=noisy, clean=None if scene.clean is None else copy_samples(scene.clean), rate=rate
    )


def _check_output(output: Array, input_shape: tuple[int, ...], rate: int, scene: Scene) -> Array:
    """Validate an output at `rate`, and return it in float32 at `scene.rate`."""
    if output.dtype.kind != "f":
        raise PluginContractError(f"returned {output.dtype} values, expected floats on the input's scale")
    if len(input_shape) == output.ndim == 2 and len(output) == 1:
        output = output[0]
    if output.ndim != 1 and output.shape[:-1] != input_shape[:-1]:
        alternative = f" or {input_shape[0]} channels x samples" if len(input_shape) == 2 else ""
        raise PluginContractError(
            f"returned shape {output.shape}, expected one channel of samples{alternative}"
        )
    if not output.ndim:
        raise PluginContractError("returned a scalar, expected one channel of samples")
    if not np.isfinite(output).all():
        raise NonFiniteAudioError("returned NaN or infinity")
    output = output.astype(np.float32)
    if rate == scene.rate:
        return output
    # Rounding at two rates must not change the length.
    length = scene.noisy.shape[-1] + round((output.shape[-1] - input_shape[-1]) * scene.rate / rate)
    end_padding = (0, 2 + rate // scene.rate)  # So that the resampled output has at least `length` samples.
    padded = np.pad(output.T, [end_padding, (0, 0)] if output.ndim == 2 else end_padding)
    return np.ascontiguousarray(resample_audio(padded, rate, scene.rate)[:length].T)


def call_degradation(plugin: Degradation, scene: Scene) -> Array:
    if len(output := call_enhancer(plugin, scene)) != len(scene.noisy):
        raise PluginContractError(f"returned {len(output):,} samples for {len(scene.noisy):,} input samples")
    return output


def is_trainable(plugin: object) -> bool:
    """Whether it has `fit` and `load`. Raise if only `load` is missing, or it would be scored untrained."""
    fit = getattr(plugin, "fit", None)
    if not callable(fit):
        return False
    if callable(getattr(plugin, "load", None)):
        return True
    if not callable(plugin) or _has_trainable_signature(fit):
        raise PluginContractError(
            f"The enhancer {type(plugin).__name__} has fit(training, folder), but no load(folder)."
        )
    return False


def _has_trainable_signature(fit: Callable[..., Any]) -> bool:
    """Whether it is like `fit(training, folder)`. The `fit` of a library's model has optional parameters."""
    parameters = inspect.signature(fit).parameters.values()
    return len(parameters) == 2 and all(parameter.default is parameter.empty for parameter in parameters)


def call_fit(create_instance: Callable[[], Trainable], training: Training, model_directory: Path) -> None:
    """Fit a new instance, and reject a model that cannot enhance its own training data."""
    noisy, _ = next(training.mixtures(2))
    create_instance().fit(training, model_directory)
    if not any(model_directory.iterdir()):
        raise PluginContractError(
            "fit(training, folder) saved nothing in folder, so load(folder) cannot restore the model"
        )
    try:
        output = call_enhancer(
            call_load(create_instance(), model_directory),
            Scene(noisy=noisy, rate=training.rate),
            training.rate,
        )
    except NonFiniteAudioError:
        raise PluginContractError("training diverged: the model returns NaN or infinity") from None
    if not output.any():
        raise PluginContractError("training diverged: the model returns silence")


def call_load(plugin: Trainable, model_directory: Path) -> Enhancer:
    if not callable(model := plugin.load(model_directory)) and not hasattr(model, "process_batch"):
        raise PluginContractError(f"load(folder) returned {model!r:.60}, expected a callable enhancer")
    return model


def get_metric_needs(plugin: object) -> frozenset[str]:
    needs = getattr(plugin, "needs", ["clean"])
    if not isinstance(needs, list | tuple | set | frozenset) or not set(needs) <= {"clean", "transcript"}:
        raise PluginContractError(
            f"The metric {getattr(plugin, '__name__', type(plugin).__name__)} declares needs={needs!r}, "
            'which must be a list of "clean", "transcript", both or neither.'
        )
    return frozenset(needs)


def call_metric(plugin: Metric, pair: Pair) -> float | Score:
    return call_metric_batch(plugin, [pair])[0]


def call_metric_batch(plugin: Metric, pairs: Sequence[Pair]) -> list[float | Score]:
    """Return a score for each pair. Raise `Unscorable` if any pair has none."""
    if "clean" in get_metric_needs(plugin) and not all(pair.clean.any() for pair in pairs):
        raise Unscorable("the reference is silent")
    return [_check_score(result) for result in _call_plugin(plugin, [_copy_pair(pair) for pair in pairs])]


def _check_score(result: Any) -> float | Score:
    if not isinstance(result, Score):
        return _check_finite_number(result)
    if _check_finite_number(result.weight) <= 0:
        raise PluginContractError(
            f"returned weight={result.weight}, expected a positive weight. Raise Unscorable instead"
        )
    text, note = (None if value is None else str(value) for value in (result.text, result.note))
    return Score(_check_finite_number(result.value), float(result.weight), text, note)


def select_metric_rate(plugin: Metric, rate: int) -> int:
    """The highest rate that the metric takes without upsampling, or `rate` if there is none."""
    supported_rates = getattr(plugin, "rates", None) or ()
    return max((supported for supported in supported_rates if supported <= rate), default=rate)


def check_metric_rate(plugin: Metric, name: str, trial_rates: dict[str, int]) -> None:
    """Raise if a rate in `trial_rates`, by trial name, is below every rate that the metric supports."""
    rates = getattr(plugin, "rates", None)
    if rates is None:
        return
    rejected_rates = {trial: rate for trial, rate in trial_rates.items() if rate < min(rates)}
    if not rejected_rates:
        return
    supported, actual = (
        " or ".join(map(str, sorted(set(group)))) for group in (rates, rejected_rates.values())
    )
    message = f"The metric {name} is defined at {supported} Hz, not at {actual} Hz"
    if len(trial_rates) > 1:
        trial_names = format_list(list(rejected_rates), _MAX_LISTED_TRIALS)
        message += f", the rate of {len(rejected_rates):,} of {len(trial_rates):,} trials: {trial_names}"
    resample_option = f"--resample {min(rates)} (rate={min(rates)} in run)"
    if alternative := getattr(plugin, "low_rate_alternative", None):
        raise ConebenchError(f"{message}. Use {alternative}, or resample every file with {resample_option}.")
    raise ConebenchError(f"{message}. Resample every file with {resample_option}.")


def describe_metric(plugin: Metric) -> MetricMetadata:
    """Return the metric's declarations, with their defaults, for the run's record."""
    low, high = (float(bound) if math.isfinite(bound) else None for bound in plugin.bounds)
    failure_score = getattr(plugin, "failure_score", low if plugin.higher_is_better else high)
    if failure_score is not None and not _is_finite_number(failure_score):
        raise PluginContractError(
            f"The metric {type(plugin).__name__} declares failure_score={failure_score!r}, "
            "which must be a finite number."
        )
    return MetricMetadata(
        unit=str(plugin.unit or ""),
        bounds=(low, high),
        higher_is_better=bool(plugin.higher_is_better),
        category=str(getattr(plugin, "category", _get_default_category(plugin))),
        failure_score=None if failure_score is None else float(failure_score),
        phase_sensitive=bool(getattr(plugin, "phase_sensitive", False)),
        level_sensitive=bool(getattr(plugin, "level_sensitive", True)),
    )


def _get_default_category(plugin: Metric) -> str:
    needs = get_metric_needs(plugin)
    if "transcript" in needs:
        return "recognition"
    return "intrusive" if "clean" in needs else "no reference"


def _copy_pair(pair: Pair) -> Pair:
    clean, estimate = pair.clean.astype(np.float64), pair.estimate.astype(np.float64)
    return replace(pair, clean=clean, estimate=estimate, original=pair.original and _copy_pair(pair.original))


def _is_finite_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and math.isfinite(value)


def _check_finite_number(value: Any) -> float:
    if not _is_finite_number(value):
        raise PluginContractError(f"returned {value!r:.60}, which is not a finite number")
    return float(value)
