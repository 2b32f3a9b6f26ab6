"""The word error rate of a Whisper recogniser (Radford and others, 2023)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from conebench.interfaces import Array, Pair, Score, Unscorable
from conebench_plugins.extras import require_extra
from conebench_plugins.metrics import hub
from conebench_plugins.metrics.validation import require_min_duration

if TYPE_CHECKING:
    from conebench_plugins.metrics.whisper import Whisper

LANGUAGE_CHECK_ERROR_RATE = 0.5
"""Detection costs up to three decoder passes. Below this error rate the speech was not translated."""
CPU_BATCH_SIZE = 8
GPU_BATCH_SIZE = 16


@dataclass(frozen=True)
class Wer:
    """Word error rate: the words that a recogniser gets wrong, drops or inserts, over those said."""

    model: str = "openai/whisper-small"
    """A name on Hugging Face, or a directory that contains such a model."""
    language: str | None = None
    """A Whisper language code, which is trusted. None means English, with a check for other languages."""
    gpus: float = 0.0
    batch_size: int | None = None
    """How many clips are decoded together. None means 8 on a CPU and 16 on a GPU."""

    unit = ""
    bounds = (0.0, math.inf)
    higher_is_better = False
    failure_score = 1.0
    level_sensitive = False
    needs = ("transcript",)

    def __post_init__(self) -> None:
        require_extra("wer", "transformers", "torch", "opencc", "regex", "unicode_rbnf", "whisper_normalizer")
        if self.batch_size is None:
            object.__setattr__(self, "batch_size", GPU_BATCH_SIZE if self.gpus else CPU_BATCH_SIZE)
        elif self.batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {self.batch_size}")

    @property
    def resources(self) -> dict[str, float]:
        return {"GPU": self.gpus} if self.gpus else {}

    @property
    def decoding_language(self) -> str:
        return "en" if self.language is None else self.language

    @cached_property
    def models(self) -> dict[str, Path]:
        model_directory = hub.resolve_model_directory(self.model, download=True)
        hub.validate_whisper_model(model_directory, self.decoding_language)
        return {self.model: model_directory}

    @cached_property
    def whisper(self) -> "Whisper":
        from conebench_plugins.metrics.whisper import Whisper

        model_directory = hub.resolve_model_directory(self.model, download=False)
        return Whisper(model_directory, self.decoding_language, gpus=self.gpus)

    def transcribe(self, samples: Array, rate: int) -> str:
        (text,) = self.whisper.transcribe_batch([(samples, rate)])
        self._check_spoken_language(samples, rate, transcript=None)
        return text

    def __call__(self, pair: Pair) -> Score:
        return self.process_batch([pair])[0]

    def process_batch(self, pairs: Sequence[Pair]) -> list[Score]:
        word_counts = [self._count_transcript_words(pair) for pair in pairs]
        hypotheses = self.whisper.transcribe_batch([(pair.estimate, pair.rate) for pair in pairs])
        return [
            self._score_hypothesis(pair, hypothesis, word_count)
            for pair, hypothesis, word_count in zip(pairs, hypotheses, word_counts, strict=True)
        ]

    def _count_transcript_words(self, pair: Pair) -> int:
        """Raise `Unscorable` for each cause that is known before transcription."""
        from conebench_plugins.metrics.word_errors import is_non_latin, split_words

        require_min_duration(pair, seconds=0.1)
        if not (words := split_words(pair.transcript, self.decoding_language)):
            raise Unscorable("the transcript has no words to count")
        if self.language is None and is_non_latin("".join(words)):
            raise _build_language_error("the transcript is not in the Latin script", "CODE")
        return len(words)

    def _score_hypothesis(self, pair: Pair, hypothesis: str, word_count: int) -> Score:
        from conebench_plugins.metrics.word_errors import count_word_errors

        error_count = count_word_errors(
            transcript=pair.transcript, hypothesis=hypothesis, language=self.decoding_language
        )
        if error_count >= LANGUAGE_CHECK_ERROR_RATE * word_count:
            self._check_spoken_language(pair.estimate, pair.rate, pair.transcript)
        return Score(error_count / word_count, weight=word_count, text=hypothesis)

    def _check_spoken_language(self, samples: Array, rate: int, transcript: str | None) -> None:
        if self.language is not None:
            return
        if language := self.whisper.detect_non_english_language(samples, rate, transcript):
            raise _build_language_error(f"Whisper detects the language {language}", language)


def _build_language_error(evidence: str, language: str) -> Unscorable:
    return Unscorable(
        f"{evidence}, but the option language is not set, so wer assumes English. "
        f"Set it, as in {{name:wer,language:{language}}}; language:en disables this check"
    )
