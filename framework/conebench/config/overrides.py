"""Parse command-line overrides with Hydra's parser, after one quoting step.

docs/configuration.md promises that names and paths need only the shell's quotes. Hydra's grammar would read
the name `1.10` as 1.1, and rejects `~/données/a(1).wav`. `_quote_value` adds the quotes that Hydra needs.
"""

import functools
import os
import re
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from conebench.errors import ConebenchError
from conebench.scalars import parse_key, parse_scalar

QUOTED_STRING = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_FUNCTION_CALL = r"(range|glob|choice|interval|sort|shuffle|tag|int|float|str|bool)\(.*\)"
_IDENTIFIER = r"(?!(?i:true|false|null|inf|nan)$)[A-Za-z_][A-Za-z_0-9]*"
"""A word that Hydra reads as a string without quotes."""
_PERCENT_ENCODED = r"(%[0-9A-F]{2})+"
_INPUT_PATH_KEYS = (
    r"speech\.(root|background)|(noise|rooms)\.root|test_set\.(clean|noisy|labels)|systems\..+\.outputs"
)
_OUTPUT_PATH_KEYS = r"output|cache|mlflow\.uri|hydra\.(run|sweep)\.dir"

_get_parser = functools.cache(OverridesParser.create)


def parse_override(text: str, *, multirun: bool = False) -> Override:
    """Parse `[+|++|~]KEY=VALUE`. The result's `input_line` is `text`. Read its value with `get_value`."""
    prefixed_key, separator, value = text.partition("=")
    if not separator and not text.startswith("~"):
        raise ConebenchError(f"{text} is not an override. Write KEY=VALUE.")
    key = prefixed_key.lstrip("+~")
    # Hydra's grammar has no quotes for a key such as `systems.café`, so the parser gets a placeholder.
    quoted = prefixed_key.removesuffix(key) + "key"
    if separator:
        quoted += "=" + _quote_value(key, value, multirun)
    try:
        return replace(_get_parser().parse_override(quoted), key_or_group=key, input_line=text)
    except HydraException as error:
        raise ConebenchError(f"The override {text} cannot be parsed: {error}") from None


def get_value(override: Override) -> Any:
    return _decode_dict_keys(override.value())


def parse_override_value(text: str) -> Any:
    return get_value(parse_override(text))


def quote_string(text: str) -> str:
    return text if re.fullmatch(_IDENTIFIER, text) else QuotedString(text, Quote.single).with_quotes()


def _quote_value(key: str, value: str, multirun: bool) -> str:
    """Rewrite `value` so that Hydra reads each name and path in it as typed."""
    if _can_be_sweep(key, value, multirun):
        choice = re.fullmatch(r"choice\((?!list=)(.*)\)", value)
        elements = [
            _quote_path_or_element(key, text) for text in _split_elements(choice[1] if choice else value)
        ]
        # Hydra's `choice()` drops its arguments' quotes, so the form `a,b` is used where they matter.
        if len(elements) > 1 or (choice and re.fullmatch(QUOTED_STRING, "".join(elements))):
            return ",".join(elements)
        if choice:
            return f"choice({''.join(elements)})"
    return _quote_path_or_element(key, value)


def _quote_path_or_element(key: str, text: str) -> str:
    return quote_string(text) if _is_path(key, text) else _quote_element(text.strip())


def _can_be_sweep(key: str, value: str, multirun: bool) -> bool:
    """False if the commas in `value` are part of a path."""
    if re.fullmatch(_OUTPUT_PATH_KEYS, key) or ("," in value and _is_existing_path(value)):
        return False
    return multirun or not re.fullmatch(f"{_INPUT_PATH_KEYS}|plugins", key)


def _is_path(key: str, value: str) -> bool:
    if value == "null" or re.fullmatch(QUOTED_STRING, value):
        return False
    is_path_key = bool(re.fullmatch(f"{_INPUT_PATH_KEYS}|{_OUTPUT_PATH_KEYS}", key))
    return is_path_key or (os.sep in value and _is_existing_path(value))


def _is_existing_path(text: str) -> bool:
    return os.path.exists(os.path.expanduser(text))


def _quote_element(text: str) -> str:
    """Quote each word in a list, a dict or a single word, unless it is a number or boolean as typed."""
    if text == "null" or re.fullmatch(f"{QUOTED_STRING}|{_FUNCTION_CALL}", text):
        return text
    if text.startswith("[") and text.endswith("]"):
        return f"[{','.join(map(_quote_element, _split_elements(text[1:-1])))}]"
    if text.startswith("{") and text.endswith("}"):
        item_pattern = re.compile(rf"({QUOTED_STRING}|\d+:\d+|[^:]+?)\s*:\s*(.*)", re.DOTALL)
        items = [item_pattern.fullmatch(element) for element in _split_elements(text[1:-1])]
        if all(items):  # Otherwise it is a string, such as the `{input}` of the command enhancer.
            pairs = [f"{_encode_dict_key(item[1])}:{_quote_element(item[2])}" for item in items if item]
            return "{" + ",".join(pairs) + "}"
    word = re.sub(r"\\([\\()\[\]{}:=, \t])", r"\1", text)  # Hydra's escapes are literal inside quotes.
    return quote_string(word) if isinstance(parse_scalar(word), str) else word


def _split_elements(text: str) -> list[str]:
    """Split at the commas outside brackets and quotes. An apostrophe inside a word opens no quote."""
    elements, depth = [""], 0
    for token in re.findall(rf"(?<![^\s,:\[{{(])(?:{QUOTED_STRING})|\\.|.", text, re.DOTALL):
        if token in ("(", "[", "{"):
            depth += 1
        elif token in (")", "]", "}") and depth:
            depth -= 1
        if token == "," and not depth:
            elements.append("")
        else:
            elements[-1] += token
    return [element.strip() for element in elements if element.strip()]


def _encode_dict_key(key: str) -> str:
    """Hydra's grammar has no quotes for a dict's key, so a name such as `1.10` is percent-encoded."""
    if re.fullmatch(QUOTED_STRING, key):
        key = key[1:-1]
    if re.fullmatch(f"{_IDENTIFIER}|{_PERCENT_ENCODED}", key) or isinstance(parse_key(key), int):
        return key
    return "".join(f"%{byte:02X}" for byte in key.encode())


def _decode_dict_keys(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode_dict_keys(item) for item in value]
    if isinstance(value, dict):
        return {
            unquote(key) if isinstance(key, str) else key: _decode_dict_keys(item)
            for key, item in value.items()
        }
    return value
