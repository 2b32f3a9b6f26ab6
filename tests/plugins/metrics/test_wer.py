"""The word error rate on the real whisper-tiny: its language check, and its independence of model files."""

import os
import shutil
import subprocess
from unittest import mock

import numpy as np
import pytest
import soundfile

import conebench
from conebench import contract
from conebench.cli import main
from conebench.interfaces import Pair, Unscorable
from conebench_plugins.metrics.wer import Wer

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
transformers = pytest.importorskip("transformers")

MODEL = "openai/whisper-tiny"
GERMAN_TEXT = "Das Wetter ist heute sehr schön, und wir gehen im Park spazieren."


def synthesize_speech(path, text, voice):
    if not shutil.which("espeak-ng"):
        pytest.skip("espeak-ng is not installed")
    subprocess.run(["espeak-ng", "-v", voice, "-s", "140", "-w", path, text], check=True)
    return soundfile.read(path)


def score_speech(metric, samples, rate, transcript):
    return metric(Pair(clean=np.empty(0), estimate=samples, rate=rate, transcript=transcript))


def create_metric(**options):
    metric = Wer(**{"model": MODEL} | options)
    assert metric.models
    return metric


@pytest.fixture(scope="module")
def default_metric():
    return create_metric()


def test_a_saved_model_gives_the_same_rate_on_british_spellings(default_metric, tmp_path):
    for component in (transformers.WhisperProcessor, transformers.WhisperForConditionalGeneration):
        component.from_pretrained(default_metric.models[MODEL]).save_pretrained(tmp_path / "model")
    transcript = "My favourite colour is the colour of the theatre."
    samples, rate = synthesize_speech(tmp_path / "speech.wav", transcript, "en-us")
    expected = score_speech(default_metric, samples, rate, transcript)
    assert "color" in expected.text
    assert expected.value < 0.3
    assert score_speech(create_metric(model=str(tmp_path / "model")), samples, rate, transcript) == expected


@pytest.mark.parametrize(("hypothesis", "expected_rate"), [("4-7-1-9", 0), ("4719", 0), ("4718", 0.25)])
def test_the_weight_is_the_word_count_of_the_transcript(
    default_metric, hypothesis, expected_rate, monkeypatch
):
    monkeypatch.setattr(default_metric.whisper, "transcribe_batch", lambda clips: [hypothesis])
    score = score_speech(default_metric, np.ones(16000), 16000, "four seven one nine")
    assert (score.value, score.weight, score.text) == (expected_rate, 4, hypothesis)


@pytest.mark.parametrize("has_transcript", [True, False])
def test_german_speech_gives_a_message_that_names_the_language_option(has_transcript, tmp_path, capsys):
    path = tmp_path / "speech.wav"
    synthesize_speech(path, GERMAN_TEXT, "de")
    if has_transcript:
        path.with_suffix(".txt").write_text(GERMAN_TEXT, encoding="utf-8")
    assert main(["score", str(path), str(path), "--metrics", f"{{name:wer,model:{MODEL}}}"]) != 0
    assert "language:de" in "".join(capsys.readouterr())


def test_a_stated_language_is_trusted(tmp_path):
    samples, rate = synthesize_speech(tmp_path / "speech.wav", GERMAN_TEXT, "de")
    german_rate, english_rate = (
        conebench.score(
            estimate=samples,
            rate=rate,
            transcript=GERMAN_TEXT,
            metrics=[{"name": "wer", "model": MODEL, "language": language}],
        ).means["wer"]
        for language in ("de", "en")
    )
    assert german_rate < english_rate


def test_a_transcript_in_another_script_needs_the_language_option(default_metric):
    with pytest.raises(Unscorable, match="option language"):
        score_speech(default_metric, np.ones(16000), 16000, "今天天气很好")


def test_an_output_that_is_detected_as_german_is_scored_if_the_transcript_is_english(
    default_metric, tmp_path
):
    samples, rate = synthesize_speech(tmp_path / "speech.wav", GERMAN_TEXT, "de")
    assert default_metric.whisper.detect_non_english_language(samples, rate, transcript=None) == "de"
    assert (
        score_speech(default_metric, samples, rate, "Please bring these things from the store").value >= 0.8
    )


@pytest.fixture
def whisper(default_metric):
    """The shared recogniser, with an empty transcription cache."""
    default_metric.whisper._transcription_cache.clear()
    return default_metric.whisper


@pytest.fixture
def speech(data_directory):
    return soundfile.read(min((data_directory / "speech/61").glob("*.flac")), dtype="float32")[0]


def test_a_batch_equals_single_calls_with_each_clip_at_its_own_token_limit(whisper, speech, monkeypatch):
    monkeypatch.setattr("conebench_plugins.metrics.whisper.MAX_ENGLISH_TOKENS_PER_SECOND", -2)
    signals = [speech[:64000], speech[:40000]]  # Limits of 4 and 7 tokens, which both clips reach.
    texts = whisper.transcribe_batch([(signal, 16000) for signal in signals])
    assert texts == [whisper._decode_all_windows(signal) for signal in signals]
    assert 0 < len(texts[0]) < len(texts[1])


def test_duplicates_and_the_language_check_need_no_further_encoder_pass(default_metric, whisper, speech):
    pair = Pair(
        clean=np.empty(0), estimate=speech[:16000].astype(float), rate=16000, transcript="other words"
    )
    with whisper._network.get_encoder().register_forward_hook(hook := mock.Mock(return_value=None)):
        first, second = default_metric.process_batch([pair, pair])
        assert default_metric(pair) == first == second
    assert first.value >= 0.5
    assert hook.call_count == 1


def test_a_clip_with_timestamps_or_of_over_30_s_is_decoded_alone(whisper, monkeypatch):
    import torch

    no_timestamps_id = whisper._network.generation_config.no_timestamps_token_id
    word_id = whisper._processor.tokenizer.convert_tokens_to_ids("a")
    sequences = torch.tensor([[no_timestamps_id, no_timestamps_id + 1], [no_timestamps_id, word_id]])
    monkeypatch.setattr(whisper, "_encode_window", lambda signal: torch.zeros(1))
    monkeypatch.setattr(whisper._network, "generate", lambda **options: sequences)
    monkeypatch.setattr(whisper, "_decode_all_windows", lambda signal: f"{len(signal)} samples")
    clips = [(np.zeros(length), 16000) for length in (1, 480_001, 480_000)]
    assert whisper.transcribe_batch(clips) == ["1 samples", "480001 samples", "a"]


def test_a_model_whose_config_has_no_timestamp_tokens_is_decoded_clip_by_clip(whisper, monkeypatch):
    monkeypatch.delattr(whisper._network.generation_config, "no_timestamps_token_id")
    monkeypatch.setattr(whisper, "_decode_all_windows", lambda signal: "alone")
    assert whisper.transcribe_batch([(np.zeros(1600), 16000)]) == ["alone"]


def test_the_batch_size_is_an_option_whose_default_depends_on_the_device():
    metrics = [Wer(), Wer(gpus=0.5), Wer(gpus=1, batch_size=3)]
    assert [contract.get_batch_size(metric) for metric in metrics] == [8, 16, 3]
    with pytest.raises(ValueError, match="batch_size must be at least 1"):
        Wer(batch_size=0)
