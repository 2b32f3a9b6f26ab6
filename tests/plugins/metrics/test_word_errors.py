"""Word and error counts on given texts, with no recogniser."""

import random
import unicodedata

import pytest

pytest.importorskip("unicode_rbnf")

from conebench_plugins.metrics.word_errors import count_word_errors, split_words

# Each case is: language, transcript, hypothesis, expected error count, expected word count.
COMBINING_MARK_CASES = [
    ("hi", "मेरा नाम सीता", "मोरी नीम सोती", 3, 3),
    ("ta", "பால் கடை", "பூல் கடா", 2, 2),
    ("ar", "كَتَبَ وَلَدٌ", "كُتُب وُلِدَ", 2, 2),
    ("de", "schön über", "schon über", 1, 2),
    ("vi", "tiếng Việt", unicodedata.normalize("NFD", "tiếng Việt"), 0, 2),
    ("fa", "می\u200cروم", "میروم", 0, 1),
    ("tr", "İSTANBUL ILIK", "istanbul \u0131l\u0131k", 0, 2),
]
NUMBER_CASES = [
    ("en", "four seven one nine", "4-7-1-9", 0, 4),
    ("en", "four seven one nine", "4719", 0, 4),
    ("en", "four seven one nine", "4,719.", 0, 4),
    ("en", "four seven one nine", "47 18", 1, 4),
    ("en", "4719", "four seven one nine", 0, 1),
    ("en", "4719", "", 1, 1),
    ("en", "oh zero five oh", "0050", 0, 4),
    ("en", "one two", "twelve", 2, 2),
    ("en", "twenty one", "21", 0, 2),
    ("en", "twenty-one", "22", 1, 2),
    ("en", "in nineteen eighty four and twenty oh five", "In 1984 and 2005", 0, 8),
    ("en", "a hundred and five thousand", "105,000", 0, 5),
    ("en", "the twenty first of the nineteen sixties", "the 21st of the 1960s", 0, 7),
    ("en", "three point five per cent", "3.5%", 0, 5),
    ("en", "five dollars and fifty cents or two million pounds", "$5.50 or £2 million", 0, 9),
    ("en", "ten o'clock or ten oh five", "10:00 or 10:05", 0, 6),
    ("en", "nine " * 40, "9" * 40, 0, 40),
    ("de", "vier sieben einundzwanzig drei komma fünf", "47 21 3,5", 0, 6),
    ("fr", "quatre-vingt-un", "81", 0, 3),
    ("hi", "इक्कीस", "२१", 0, 1),
    ("zh", "二零二四年三月", "2024年3月", 0, 7),
    ("te", "4 7", "47", 0, 2),
]
UNSPACED_SCRIPT_CASES = [
    ("zh", "今天天气很好。", "今天天汽很好", 1, 6),
    ("zh", "今天 天气 很好", "今天天氣很好", 0, 6),
    ("zh", "我用iPhone打电话", "我用 iPad 打电话", 1, 6),
    ("ja", "コーヒーが好きです", "コーヒーか好きです", 1, 9),
    ("th", "น้ำดี", "น้ำดู", 1, 5),
    ("ko", "오늘 날씨가 좋다", "오늘 날씨는 좋다", 1, 3),
]
ENGLISH_CASES = [
    ("en", "the colour of archaeology", "The color of archeology.", 0, 4),
    ("en", "my neighbour's café", "my neighbor\u2019s cafe", 0, 3),
    ("en", "MISTER SMITH DOES NOT", "Mr. Smith doesn't.", 0, 4),
    ("en", "he'd gone and I can't", "he had gone and I cannot", 0, 5),
    ("en", "I don't know", "", 3, 3),
    ("en", "go (as I said) home", "go home", 3, 5),
    ("en", "uh go [noise] <unk> home", "go home", 0, 2),
]


@pytest.mark.parametrize(
    ("language", "transcript", "hypothesis", "expected_error_count", "expected_word_count"),
    COMBINING_MARK_CASES + NUMBER_CASES + UNSPACED_SCRIPT_CASES + ENGLISH_CASES,
)
def test_error_and_word_counts(language, transcript, hypothesis, expected_error_count, expected_word_count):
    error_count = count_word_errors(transcript=transcript, hypothesis=hypothesis, language=language)
    assert (error_count, len(split_words(transcript, language))) == (
        expected_error_count,
        expected_word_count,
    )


def test_words_with_one_reading_give_the_error_count_of_jiwer():
    import jiwer

    rng = random.Random(0)
    for _ in range(200):
        transcript, hypothesis = (" ".join(rng.choices("abcd", k=rng.randint(low, 8))) for low in (1, 0))
        expected = jiwer.process_words(transcript, hypothesis)
        error_count = count_word_errors(transcript=transcript, hypothesis=hypothesis, language="en")
        assert error_count == expected.substitutions + expected.deletions + expected.insertions


@pytest.mark.parametrize("language", ["en", "de", "ru", "ar", "zh", "ja", "th", "tl", "haw"])
def test_any_text_equals_itself_and_an_empty_hypothesis_deletes_each_word(language):
    rng = random.Random(0)
    for _ in range(100):
        text = "".join(rng.choices("0011259.,:$%' ast好ी½", k=rng.randint(0, 14)))
        assert count_word_errors(transcript=text, hypothesis=text, language=language) == 0
        word_count = len(split_words(text, language))
        assert count_word_errors(transcript=text, hypothesis="", language=language) == word_count
