"""Escape user-supplied text for CSV, terminals and Markdown, and format counts and lists."""

import re

# C0 and C1 controls, the Unicode line separators, and the marks that reverse a line's direction.
_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_csv_formula(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    is_formula = text.startswith(("\t", "\r", "\n")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return "'" + text if is_formula else text


def escape_control_characters(text: str) -> str:
    """Replace control characters, including newlines, with escapes such as `\\x1b`."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match.group())[1:-1], text)


def escape_markdown(text: str) -> str:
    """Escape Markdown's special characters, except an underscore inside a word, which is literal."""
    pattern = r"[\\`*\[\]<>&#|~!$]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(pattern, lambda match: f"&#{ord(match.group())};", escape_control_characters(text))


def redact_passwords(text: str) -> str:
    """Replace the password of each URI in `text`, such as a tracking server's, with `***`."""
    return re.sub(r"(://[^/\s:@]*):[^/\s]*@", r"\1:***@", text)


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_list(names: list[str], max_count: int = 5, conjunction: str = "and") -> str:
    """Names as a phrase: "a, b and c", or "a, b, c and 7 others"."""
    if len(names) > max_count:
        names = [*names[: max_count - 1], f"{len(names) - max_count + 1} others"]
    return f" {conjunction} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
