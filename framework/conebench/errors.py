"""The errors that users see. The command line prints their message without a traceback."""

import difflib
from collections.abc import Iterable


class ConebenchError(Exception):
    """An error that the user can fix. The message names the cause."""


class FatalError(ConebenchError):
    """Stops the run if a stage raises it. Any other exception fails only that step."""


class Unscorable(ConebenchError):
    """A metric has no value for this pair of signals. The message is the reason that tables show."""


class NonFiniteAudioError(ConebenchError):
    """The audio is readable, but contains NaN or infinity."""


def format_error(error: BaseException) -> str:
    """The message of a `ConebenchError`, or the type and truncated message of any other exception."""
    return str(error) if isinstance(error, ConebenchError) else f"{type(error).__name__}: {error!s:.500}"


def format_suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the closest match to `name` in `known`, or else lists them all."""
    names = sorted(known)
    matches = difflib.get_close_matches(name, names, n=1)
    return f"Did you mean {matches[0]}?" if matches else f"Choose from: {', '.join(names) or 'nothing'}."
