"""A Whisper recogniser. Importing this module imports PyTorch and transformers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.modeling_outputs import BaseModelOutput

from conebench.audio.files import resample_audio
from conebench.fingerprint import hash_array
from conebench.interfaces import Array
from conebench_plugins.torch_device import disable_tf32, select_device

RATE = 16000
WINDOW_LENGTH = 30 * RATE
MAX_TOKEN_COUNT = 440
"""The decoder has 448 positions, and the prompt needs some of them."""
MAX_ENGLISH_TOKENS_PER_SECOND = 12
"""Twice what fast speech needs. On noise, Whisper may repeat a phrase until it reaches the token limit."""
TOKEN_LIMIT_MARGIN = 12
"""Tokens allowed beyond that rate, so that a very short clip is not truncated."""
TRANSCRIPTION_CACHE_SIZE = 10_000
DETECTION_TOKEN_COUNT = 64
"""How many transcript tokens language detection reads. They must be spoken within the first window."""
MIN_LOG_LIKELIHOOD_RATIO = 3.0
"""In nats: how much likelier the transcript must be in the detected language than in English."""


class Whisper:
    def __init__(self, model_directory: Path, language: str, *, gpus: float) -> None:
        self._device = select_device(gpus)
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._processor: Any = transformers.WhisperProcessor.from_pretrained(model_directory)
        network: Any = transformers.WhisperForConditionalGeneration.from_pretrained(model_directory)
        self._network = network.to(self._device, torch.float32).eval()
        self._language = language
        self._is_multilingual = getattr(network.generation_config, "is_multilingual", False)
        self._task_options = {"language": language, "task": "transcribe"} if self._is_multilingual else {}
        self._transcription_cache: dict[str, str] = {}
        self._encoder_cache: dict[str, torch.Tensor] = {}
        """The encoder's output for each clip of the latest batch, which language detection reuses."""

    @torch.inference_mode()
    def transcribe_batch(self, clips: Sequence[tuple[Array, int]]) -> list[str]:
        """The text of each (samples, rate). Texts are cached, because many trials share a clean signal."""
        signals = [_convert_audio(samples, rate) for samples, rate in clips]
        keys = [hash_array(signal) for signal in signals]
        cache = self._transcription_cache
        if len(cache) >= TRANSCRIPTION_CACHE_SIZE:
            cache.clear()
        uncached = {key: signal for key, signal in zip(keys, signals, strict=True) if key not in cache}
        short_clips = {key: signal for key, signal in uncached.items() if len(signal) <= WINDOW_LENGTH}
        # Old generation configs lack the token that separates the prompt from the text.
        if short_clips and hasattr(self._network.generation_config, "no_timestamps_token_id"):
            self._encoder_cache = {key: self._encode_window(signal) for key, signal in short_clips.items()}
            cache.update(self._decode_first_windows(short_clips))
        cache.update({key: self._decode_all_windows(uncached[key]) for key in uncached if key not in cache})
        return [cache[key] for key in keys]

    @torch.inference_mode()
    def detect_non_english_language(self, samples: Array, rate: int, transcript: str | None) -> str | None:
        """The code of a language that is likelier than English in the first 30 s, or None.

        On noisy or distorted English, detection from audio alone is often confidently wrong. So
        `transcript`, if given, must also be likelier in that language than in English.
        """
        if not self._is_multilingual:
            return None
        config, device = self._network.generation_config, self._device
        signal = _convert_audio(samples, rate)
        if (hidden_states := self._encoder_cache.get(hash_array(signal))) is None:
            hidden_states = self._encode_window(signal)
        encoder_outputs = (hidden_states,)

        def compute_log_probabilities(token_ids: list[int]) -> Any:
            """Next-token log-probabilities, with shape (1 + len(token_ids)) x vocabulary."""
            input_ids = torch.tensor([[config.decoder_start_token_id, *token_ids]], device=device)
            outputs = self._network(encoder_outputs=encoder_outputs, decoder_input_ids=input_ids)
            return outputs.logits[0].log_softmax(-1)

        def compute_log_likelihood(text: str, language_token: str) -> float:
            text_ids = self._processor.tokenizer.encode(f" {text.lower()}", add_special_tokens=False)
            text_ids = text_ids[:DETECTION_TOKEN_COUNT]
            language_id, task_id = config.lang_to_id[language_token], config.task_to_id["transcribe"]
            prompt_ids = [language_id, task_id, config.no_timestamps_token_id]
            log_probabilities = compute_log_probabilities(prompt_ids + text_ids)[len(prompt_ids) :]
            return float(log_probabilities[range(len(text_ids)), text_ids].sum())

        language_scores = compute_log_probabilities([])[0].tolist()
        language_token: str = max(config.lang_to_id, key=lambda key: language_scores[config.lang_to_id[key]])
        if language_token == "<|en|>":
            return None
        if transcript is not None:
            english_log_likelihood = compute_log_likelihood(transcript, "<|en|>")
            log_likelihood_ratio = compute_log_likelihood(transcript, language_token) - english_log_likelihood
            if log_likelihood_ratio < MIN_LOG_LIKELIHOOD_RATIO:
                return None
        return language_token.strip("<|>")

    def _extract_features(self, signal: Array) -> Any:
        return self._processor.feature_extractor(
            signal,
            sampling_rate=RATE,
            return_tensors="pt",
            return_attention_mask=True,
            truncation=False,
            padding="longest" if len(signal) > WINDOW_LENGTH else "max_length",
        ).to(self._device)

    def _encode_window(self, signal: Array) -> Any:
        """The encoder's output for the first 30 s. Its 1,500 frames are enough work without a batch."""
        features = self._extract_features(signal[:WINDOW_LENGTH]).input_features
        with disable_tf32(self._device):
            return self._network.get_encoder()(features).last_hidden_state

    def _decode_first_windows(self, signals: dict[str, Array]) -> dict[str, str]:
        """Greedy decoding of encoded clips in one batch, each up to its own token limit.

        A clip in which Whisper emits a timestamp is left out, because it may need another window.
        """
        token_limits = [self._compute_token_limit(signal) for signal in signals.values()]
        hidden_states: Any = torch.cat([self._encoder_cache[key] for key in signals])
        sequences = self._network.generate(
            encoder_outputs=BaseModelOutput(hidden_states),
            **self._task_options,
            return_timestamps=False,
            max_new_tokens=max(token_limits),
            num_beams=1,
            force_unique_generate_call=True,
        )
        # This token ends the prompt, and only timestamps have higher IDs.
        no_timestamps_id = self._network.generation_config.no_timestamps_token_id
        texts = {}
        for key, sequence, token_limit in zip(signals, sequences.tolist(), token_limits, strict=True):
            token_ids = sequence[sequence.index(no_timestamps_id) + 1 :][:token_limit]
            if max(token_ids) <= no_timestamps_id:
                texts[key] = self._decode_tokens(token_ids)
        return texts

    def _decode_all_windows(self, signal: Array) -> str:
        """Greedy decoding of one clip. Each window starts at the last timestamp of the previous window."""
        with disable_tf32(self._device):
            sequences = self._network.generate(
                **self._extract_features(signal),
                **self._task_options,
                return_timestamps=len(signal) > WINDOW_LENGTH,
                max_new_tokens=self._compute_token_limit(signal),
                num_beams=1,
            )
        return self._decode_tokens(sequences[0].tolist())

    def _compute_token_limit(self, signal: Array) -> int:
        if self._language != "en":
            return MAX_TOKEN_COUNT
        return min(
            MAX_TOKEN_COUNT, round(TOKEN_LIMIT_MARGIN + MAX_ENGLISH_TOKENS_PER_SECOND * (len(signal) / RATE))
        )

    def _decode_tokens(self, token_ids: list[int]) -> str:
        return str(self._processor.batch_decode([token_ids], skip_special_tokens=True)[0]).strip()


def _convert_audio(samples: Array, rate: int) -> Array:
    return resample_audio(samples, rate, RATE).astype("float32")
