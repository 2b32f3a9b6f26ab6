"""Parse the scalars in overrides and config files.

`1.10` may be a number or a name, and only its expected type decides which. So a word is parsed as a number
only if the conversion is lossless. Any other word stays a string until its expected type is known.
"""

import contextlib
import json
import re
from collections.abc import Callable
from typing import Any

_NUMBER = re.compile(
    r"[-+]?((0|[1-9]\d*(_\d+)*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?|[-+]?\.?(inf|nan)", re.I | re.A
)


def parse_scalar(word: str) -> Any:
    """Return `word` as a number or boolean if `format_scalars` restores it exactly, or else unchanged."""
    value = _coerce_scalar(word)
    is_lossless = format_scalars(value) == word and word != "NaN"  # NaN would not equal itself as a name.
    return value if is_lossless else word


def parse_key(word: str) -> str | int:
    """A key may be a rate or a list index. Where the schema expects a name, it converts the integer back."""
    return int(word) if type(parse_scalar(word)) is int else word


def format_scalars(value: Any) -> Any:
    """Convert each number and boolean in a nested value to the string that it was parsed from."""
    return _map_leaves(value, lambda leaf: json.dumps(leaf) if isinstance(leaf, int | float) else leaf)


def coerce_scalars(value: Any) -> Any:
    """Convert each number or boolean that `parse_scalar` kept as a string, such as `0.50`, `1e-3` or `True`.

    `007` and `no` stay strings, and so does `5`, which is a string only if it was quoted.
    """
    return _map_leaves(
        value,
        lambda leaf: _coerce_scalar(leaf) if isinstance(leaf, str) and parse_scalar(leaf) is leaf else leaf,
    )


def _coerce_scalar(word: str) -> Any:
    if not _NUMBER.fullmatch(word):
        return {"true": True, "false": False}.get(word.lower(), word)
    with contextlib.suppress(ValueError):
        return int(word)
    return float(re.sub(r"\.(?=inf|nan)", "", word.lower()))


def _map_leaves(value: Any, transform: Callable[[Any], Any]) -> Any:
    if type(value) is dict:
        return {key: _map_leaves(item, transform) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_map_leaves(item, transform) for item in value)
    return transform(value)
