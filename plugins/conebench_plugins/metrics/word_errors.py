"""Splitting text into words as they are written, and counting word errors. No recogniser is needed.

One spoken phrase can have several written forms, such as "21" and "twenty one". Each word is therefore
expanded into a lattice of its readings, and the error count is the smallest edit distance between a path
through the transcript and a path through the hypothesis. `language` is a Whisper language code.
"""

import functools
import itertools
import math
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

import opencc
import regex
from unicode_rbnf import RbnfEngine
from unicode_rbnf.engine import RbnfError
from whisper_normalizer.english import EnglishTextNormalizer

Lattice = str | list[list["Lattice"]]
"""One word, or a list of alternative readings. Each reading is a non-empty sequence of lattices."""

MAX_NUMBER_LENGTH = 15
"""A longer digit string is an identifier, and is read only digit by digit."""

# Line break class SA is Thai, Lao, Khmer, Myanmar and their relatives.
_UNSPACED_CHARACTER = r"[[\p{L}\p{M}\p{Nl}]&&[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Tibetan}\p{Line_Break=SA}]]"
_WORD_CHARACTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--{_UNSPACED_CHARACTER}]"
_WORD = regex.compile(
    rf"{_UNSPACED_CHARACTER}"
    rf"|(?:[$£€](?=\d))?{_WORD_CHARACTER}+(?:(?:'|(?<=\d)[.,:](?=\d)){_WORD_CHARACTER}+)*(?:(?<=\d)%)?",
    regex.VERSION1,
)
_NUMBER = r"\d+(?:[.,:]\d+)*"
_CURRENCY_UNITS = {"$": ("dollar", "cent"), "£": ("pound", "pence"), "€": ("euro", "cent")}
_SCALE_WORDS = ("thousand", "million", "billion", "trillion")
_CLDR_LANGUAGES = {"tl": "fil"}
_ENGLISH_RULES = EnglishTextNormalizer(compat="whisper")


def split_words(text: str, language: str) -> list[str]:
    """The words as written, without case or punctuation. In a script without spaces, the characters.

    Annotations in square or angle brackets, and English fillers such as "uh", are not words.
    """
    text = regex.sub(r"\[[^\]]*\]|<[^>]*>|\N{ZERO WIDTH SPACE}", " ", text)
    text = regex.sub(r"[\p{Default_Ignorable_Code_Point}\N{ARABIC TATWEEL}]", "", text)
    text = regex.sub(r"[\N{RIGHT SINGLE QUOTATION MARK}\N{MODIFIER LETTER APOSTROPHE}]", "'", text)
    text = unicodedata.normalize("NFKC", text)
    # NFKC splits the Thai and Lao vowel AM, which is written as one character.
    text = text.replace("\u0e4d\u0e32", "\u0e33").replace("\u0ecd\u0eb2", "\u0eb3")
    if language in ("tr", "az"):
        text = text.replace("I", "\N{LATIN SMALL LETTER DOTLESS I}")
    text = unicodedata.normalize("NFC", text.replace("İ", "i").casefold())
    if language in ("zh", "yue"):
        # Whisper writes Chinese in either traditional or simplified characters.
        text = _load_chinese_converter().convert(text)
    words = _WORD.findall(text)
    if language == "en":
        return [word for word in words if not regex.fullmatch(_ENGLISH_RULES.ignore_patterns, word)]
    return words


def count_word_errors(*, transcript: str, hypothesis: str, language: str) -> int:
    """The fewest substitutions, deletions and insertions over all readings of both texts."""
    arcs: list[tuple[int, int, str]] = []
    node_ids = itertools.count(2)

    def add_arcs(lattice: Lattice, source: int, target: int) -> None:
        if isinstance(lattice, str):
            arcs.append((source, target, lattice))
            return
        for reading in lattice:
            nodes = [source, *itertools.islice(node_ids, max(len(reading) - 1, 0)), target]
            for item, (start, end) in zip(reading, itertools.pairwise(nodes), strict=False):
                add_arcs(item, start, end)

    def extend_distances(distances: list[float], lattice: Lattice) -> list[float]:
        """The edit distance at each hypothesis node after consuming `lattice` from the transcript."""
        if not isinstance(lattice, str):
            rows = [functools.reduce(extend_distances, reading, distances) for reading in lattice]
            return [min(column) for column in zip(*rows, strict=True)]
        row = [distance + 1 for distance in distances]
        for source, target, word in arcs:
            row[target] = min(row[target], distances[source] + (word != lattice), row[source] + 1)
        return row

    # Node 0 starts the hypothesis and node 1 ends it. `arcs` is in topological order.
    add_arcs(_expand_text(hypothesis, language), 0, 1)
    distances = [0.0] + [math.inf] * (next(node_ids) - 1)
    for source, target, _ in arcs:
        distances[target] = min(distances[target], distances[source] + 1)
    return int(extend_distances(distances, _expand_text(transcript, language))[1 if arcs else 0])


def is_non_latin(text: str) -> bool:
    """Whether most letters of `text` are in a script that English does not use."""
    return 2 * len(regex.findall(r"\p{Latin}", text)) < len(regex.findall(r"\p{L}", text))


def _expand_text(text: str, language: str) -> Lattice:
    lattices: list[Lattice] = []
    for previous_word, word in itertools.pairwise(["", *split_words(text, language)]):
        if regex.search(r"\d", word):
            readings = _expand_numeric_word(word, language)
        elif language == "en":
            readings = _expand_english_word(word)
        else:
            readings = []
        if word in _SCALE_WORDS and (units := _CURRENCY_UNITS.get(previous_word[:1])):
            readings.append([word, f"{units[0]}s"])  # "$5 million" is read as "five million dollars".
        lattices.append([[word], *readings] if readings else word)
    return [lattices]


def _expand_english_word(word: str) -> list[list[Lattice]]:
    """Readings by Whisper's rules: no accents, American spelling, full contractions and abbreviations."""
    unaccented = regex.sub(r"(?<=\p{Latin})\p{M}+", "", unicodedata.normalize("NFD", word))
    unaccented = unaccented.replace("æ", "ae").replace("œ", "oe").replace("ø", "o")
    expanded = "can not" if word == "cannot" else unaccented
    for pattern, replacement in _ENGLISH_RULES.replacers.items():
        expanded = regex.sub(pattern, replacement, expanded)
    phrases = [expanded, regex.sub(r"'d$", " had", regex.sub(r"'s$", " has", unaccented))]
    readings = _split_phrases(map(_ENGLISH_RULES.standardize_spellings, phrases), "en")
    return [reading for reading in readings if reading != [word]]


def _expand_numeric_word(word: str, language: str) -> list[list[Lattice]]:
    """Readings of a word that contains digits, such as "4719", "mp3", "21st" or "$5.50"."""
    word = regex.sub(r"\d", lambda match: str(int(match[0])), word)
    parts: list[Lattice] = [
        _expand_number(part, language) if part[0].isdecimal() else part
        for part in regex.findall(rf"{_NUMBER}|[^\d$£€%]+", word)
    ]
    if language != "en":
        return [parts]
    if word.endswith("%"):
        return [parts, [*parts, [["percent"], ["per", "cent"]]]]
    if match := regex.fullmatch(r"(\d+)(?:st|nd|rd|th)", word):
        return _split_phrases(_format_number(match[1], "en", "spellout-ordinal"), "en")
    if match := regex.fullmatch(r"(\d+)'?s", word):
        phrases = _format_number(match[1], "en", "spellout-numbering")
        return [parts, *_split_phrases((regex.sub("y$", "ie", phrase) + "s" for phrase in phrases), "en")]
    if word[0] not in _CURRENCY_UNITS:
        return [parts]
    major_unit, minor_unit = (_split_phrases([unit, f"{unit}s"], "en") for unit in _CURRENCY_UNITS[word[0]])
    readings = [parts, [*parts, major_unit]]
    if match := regex.fullmatch(r".([\d,]+)\.(\d\d)", word):
        major = [_expand_number(match[1], "en"), major_unit]
        minor = [_expand_number(match[2], "en"), minor_unit]
        readings += [[*major, *minor], [*major, "and", *minor], [*major, minor[0]]]
        if match[1] == "0":
            readings.append(minor)
    return readings


def _expand_number(number: str, language: str) -> Lattice:
    """Readings of ASCII digits, which may contain the separators ".", "," and ":"."""
    readings: list[list[Lattice]] = [[number]]
    groups = regex.split("[.,:]", number)
    if len(groups) == 1:
        readings += _split_phrases(_format_number(number, language, "spellout"), language)
        readings.append([_expand_digit(digit, language) for digit in number])
        if len(number) in (3, 4):  # Years and room numbers: "twenty oh five", "one twenty".
            phrases = _format_number(number[:-2], language, "spellout-numbering")
            readings += [
                [*reading, _expand_number(number[-2:], language)]
                for reading in _split_phrases(phrases, language)
            ]
        return readings
    readings.append([_expand_number(group, language) for group in groups])
    if regex.fullmatch(r"\d{1,3}(?:[.,]\d{2,3})*[.,]\d{3}", number):
        readings.append([_expand_number("".join(groups), language)])
    if match := regex.fullmatch(r"([\d.,]+)[.,](\d+)", number):
        decimal = regex.sub("[.,]", "", match[1]) + "." + match[2]
        readings += _split_phrases(_format_number(decimal, language, "spellout-cardinal"), language)
    if language == "en" and number.endswith(":00"):
        hour = _expand_number(groups[0], language)
        readings += [[hour], [hour, "o'clock"]]
    return readings


def _expand_digit(digit: str, language: str) -> Lattice:
    phrases = [digit, *_format_number(digit, language, ("spellout-numbering", "spellout-cardinal"))]
    if language == "en" and digit == "0":
        phrases += ["oh", "o", "nought"]
    return _split_phrases(phrases, language)


@functools.lru_cache(maxsize=4096)
def _format_number(number: str, language: str, ruleset_prefix: str | tuple[str, ...]) -> tuple[str, ...]:
    """The spellings of `number` by the Unicode CLDR rulesets whose names start with `ruleset_prefix`."""
    if len(number) > MAX_NUMBER_LENGTH or not (engine := _load_number_rules(language)):
        return ()
    names = [name for name, ruleset in engine.rulesets.items() if not ruleset.is_private]
    if not (names := [name for name in names if name.startswith(ruleset_prefix)]):
        return ()
    try:
        result = engine.format_number(Decimal(number) if "." in number else int(number), ruleset_names=names)
    except RbnfError:
        return ()
    # A ruleset that has no rule for a number returns its digits.
    phrases = [phrase for phrase in result.text_by_ruleset.values() if not regex.search(r"\d", phrase)]
    if language == "en":
        phrases += [regex.sub(r"^one (?=hundred|thousand|[mb]illion)", "a ", phrase) for phrase in phrases]
    return tuple(phrases)


def _split_phrases(phrases: Iterable[str], language: str) -> list[list[Lattice]]:
    return [[*words] for phrase in dict.fromkeys(phrases) if (words := split_words(phrase, language))]


@functools.cache
def _load_number_rules(language: str) -> RbnfEngine | None:
    language = _CLDR_LANGUAGES.get(language, language)
    return RbnfEngine.for_language(language) if language in RbnfEngine.get_supported_languages() else None


@functools.cache
def _load_chinese_converter() -> opencc.OpenCC:
    return opencc.OpenCC("t2s")
