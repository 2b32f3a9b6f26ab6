"""Instantiate a plugin, with its options validated against its constructor's signature."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from conebench.errors import ConebenchError, format_error, format_suggestion
from conebench.scalars import coerce_scalars, format_scalars

_OPTION_TYPES_BY_DEFAULT_TYPE: dict[type, Any] = {bool: bool, int: int | float, float: int | float}
"""For an option without an annotation, the type that a string is converted to."""


def create_plugin_instance(factory: Callable[..., Any], options: Mapping[str, Any], label: str) -> Any:
    """Call `factory` with validated `options`. `label` names the plugin in error messages."""
    try:
        parameters = inspect.signature(factory, eval_str=True).parameters
    except NameError as error:
        raise ConebenchError(f"The {label} has an annotation that cannot be read: {error}.") from error
    for name in options.keys() - parameters.keys():
        raise ConebenchError(f"The {label} has no option {name}. {format_suggestion(name, parameters)}")
    validated_options = {}
    for name, parameter in parameters.items():
        if name in options:
            validated_options[name] = _validate_option(
                options[name], parameter, f"option {name} of the {label}"
            )
        elif parameter.default is parameter.empty:
            raise ConebenchError(f"The {label} needs the option {name}.")
    try:
        return factory(**validated_options)
    except (Exception, SystemExit) as error:
        reason = format_error(error) if isinstance(error, SystemExit) else error
        raise ConebenchError(f"The {label} could not be set up: {reason}") from error


def _validate_option(value: Any, parameter: inspect.Parameter, label: str) -> Any:
    """Convert `value` to the annotated type of `parameter` or, without one, to the type of its default."""
    import pydantic

    is_annotated = parameter.annotation is not parameter.empty
    if not is_annotated and isinstance(parameter.default, str):
        return value
    expected_type = parameter.annotation if is_annotated else Any
    if not is_annotated and isinstance(value, str):
        expected_type = _OPTION_TYPES_BY_DEFAULT_TYPE.get(type(parameter.default), Any)
    adapter: Any = pydantic.TypeAdapter(expected_type)
    messages = []
    # A word such as `1e3` or `5` may be a number or a string. Only the expected type decides.
    for candidate in (coerce_scalars(value), value, format_scalars(value)):
        try:
            return adapter.validate_python(candidate)
        except pydantic.ValidationError as error:
            messages.append(error.errors()[0]["msg"])
    if is_annotated:
        raise ConebenchError(f"The {label} cannot be {value!r}: {messages[0]}.")
    return coerce_scalars(value)
