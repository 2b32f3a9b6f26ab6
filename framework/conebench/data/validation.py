"""Limits and error reports that all test sets share."""

from collections.abc import Sequence

from conebench.errors import ConebenchError

MAX_TRIAL_COUNT = 1_000_000
"""The driver keeps every trial and its scores in memory."""
MAX_LISTED_COPY_COUNT = 50
"""A copied directory gives one error for each of its files."""


def check_trial_count(trial_count: int) -> None:
    if trial_count > MAX_TRIAL_COUNT:
        raise ConebenchError(
            f"The test set has {trial_count:,} trials, and the limit is {MAX_TRIAL_COUNT:,}."
        )


def raise_input_errors(errors: Sequence[str]) -> None:
    """Raise one exception that lists all `errors`, if there are any."""
    if errors:
        raise ConebenchError("\n  ".join(["The input cannot be used as it is:", *dict.fromkeys(errors)]))


def raise_copy_errors(errors: Sequence[str]) -> None:
    """Raise one exception that lists the duplicate recordings in `errors`, if there are any."""
    lines = list(dict.fromkeys(errors))
    if (omitted_count := len(lines) - MAX_LISTED_COPY_COUNT) > 0:
        lines = [*lines[:MAX_LISTED_COPY_COUNT], f"There are {omitted_count:,} more."]
    if lines:
        raise ConebenchError("\n  ".join(["Copies would not be held out together:", *lines]))
