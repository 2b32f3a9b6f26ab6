"""The metrics that run a model, on the real models, against the packages that they must agree with."""

import json
import os
import sys

import numpy as np
import pytest
import soundfile
import soxr

import conebench
from conebench.cli import main
from conebench.errors import ConebenchError
from conebench_plugins.metrics import dnsmos
from tests.trees import write_file

os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
TINY = {"name": "wer", "model": "openai/whisper-tiny"}


@pytest.fixture
def noisy(data_directory):
    pytest.importorskip("speechmos")
    return [soundfile.read(path)[0] for path in sorted((data_directory / "voicebank/noisy").iterdir())]


@pytest.fixture
def transcripts(data_directory, working_directory):
    """Three utterances of one speaker in clean/, with the corpus's transcripts, and noisy ones in noisy/."""
    pytest.importorskip("transformers")
    speaker_directory, rng = data_directory / "speech/61", np.random.default_rng(0)
    lines = dict(
        line.split(" ", 1) for line in next(speaker_directory.glob("*.txt")).read_text().splitlines()[1:4]
    )
    for name in lines:
        clean = soundfile.read(speaker_directory / f"{name}.flac")[0]
        write_file(working_directory / f"clean/{name}.wav", clean)
        write_file(
            working_directory / f"noisy/{name}.wav", clean + rng.normal(0, 0.7 * clean.std(), len(clean))
        )
    write_file(working_directory / "clean/61-70968.trans.txt", "\n".join(map(" ".join, lines.items())))
    return lines


@pytest.mark.parametrize("seconds", [0.5, 2.4, 18.5])
def test_dnsmos_equals_speechmos(noisy, seconds):
    from speechmos import dnsmos as reference_dnsmos

    samples = np.concatenate(noisy)[8000 : 8000 + round(seconds * 16000)]
    scores, expected = conebench.score(estimate=samples, rate=16000), reference_dnsmos.run(samples, 16000)
    names = ("ovrl", "sig", "bak", "p808")
    assert scores.means == pytest.approx({f"dnsmos_{k}": expected[f"{k}_mos"] for k in names}, abs=1e-4)
    assert any("skips" in note for note in scores.rows[0].notes) == (seconds > 17)


@pytest.mark.parametrize("rate", [8000, 11025, 48000])
def test_dnsmos_resamples_any_rate_as_microsofts_script_does(noisy, rate):
    import librosa
    from speechmos import dnsmos as reference_dnsmos

    # At 48 kHz this length resamples to a fraction of a sample, which librosa rounds up.
    samples = soxr.resample(np.concatenate(noisy), 16000, rate)[: round(4.6 * rate) + 1]
    expected = reference_dnsmos.run(librosa.resample(samples, orig_sr=rate, target_sr=16000), 16000)
    scores = conebench.score(estimate=samples, rate=rate)
    names = ("ovrl", "sig", "bak", "p808")
    assert scores.means == pytest.approx({f"dnsmos_{k}": expected[f"{k}_mos"] for k in names}, abs=1e-4)
    assert scores.rows[0].notes[0] == f"for DNSMOS, audio at {rate} Hz was resampled to 16000 Hz"


def test_three_scores_share_a_pass_and_a_loud_signal_is_scaled_down(noisy, monkeypatch):
    passes, run_model = [], dnsmos._run_model
    monkeypatch.setattr(dnsmos, "_run_model", lambda *args: passes.append(args) or run_model(*args))
    samples = np.concatenate(noisy)[:150_000]
    full = samples / np.abs(samples).max()
    loud = conebench.score(estimate=3 * full, rate=16000, metrics="dnsmos_ovrl,dnsmos_sig,dnsmos_bak")
    assert len(passes) == 1
    assert loud.rows[0].notes == ("the signal's peak exceeds full scale, so it was scaled down for DNSMOS",)
    plain = conebench.score(estimate=full, rate=16000, metrics="dnsmos_bak")
    assert loud.means["dnsmos_bak"] == pytest.approx(plain.means["dnsmos_bak"], abs=1e-5)


def test_real_recordings_are_ranked_and_the_record_names_the_model(noisy, data_directory, working_directory):
    for name in ("noisy", "cmgan"):
        samples = [
            soundfile.read(path)[0] for path in sorted((data_directory / "voicebank" / name).iterdir())
        ]
        write_file(working_directory / name / "long.wav", np.concatenate(samples)[:150_000])
    arguments = ["score", "--no-reference", "noisy", "cmgan", "--metrics", "dnsmos_bak", "--workers", "0"]
    assert main([*arguments, "--output", "run"]) == 0
    run = conebench.load_run("run")
    assert run.get_panel().standings == ["cmgan", "noisy"]
    ((model, digest),) = run.provenance["plugins"][0]["models"].items()
    assert (model, len(digest)) == ("speechmos/sig_bak_ovr.onnx", 64)


def test_wer_equals_jiwer_over_the_whole_set(transcripts, working_directory):
    import jiwer

    paths = ["test_set.clean=clean", "+systems.noisy.outputs=noisy", "ray.workers=0", "mlflow.enabled=false"]
    run = conebench.run("experiment=paired", *paths, "metrics=[{name:wer,model:openai/whisper-tiny}]")
    texts = run.texts()
    normalize_text = jiwer.Compose([jiwer.ToLowerCase(), jiwer.SubstituteRegexes({r"[^\w']+": " "})])
    assert list(texts.transcript) == list(transcripts.values())
    references, hypotheses, clean_hypotheses = (
        list(map(normalize_text, texts[k])) for k in ("transcript", "text", "clean_text")
    )
    (summary,) = run.summary().itertuples()
    assert summary.enhanced == pytest.approx(jiwer.wer(references, hypotheses))
    assert summary.enhanced != pytest.approx(texts.enhanced.mean())
    assert summary.clean == pytest.approx(jiwer.wer(references, clean_hypotheses))
    assert summary.clean < summary.enhanced
    assert (run.folder / "texts.csv").is_file()
    assert list(run.provenance["plugins"][0]["models"]) == [TINY["model"]]


def test_without_a_transcript_the_clean_signal_gives_one_with_a_note(transcripts, working_directory, capsys):
    path = next((working_directory / "clean").glob("*.wav")).rename(working_directory / "alone.wav")
    assert (
        main(["score", str(path), str(path), "--metrics", "{name:wer,model:openai/whisper-tiny}", "--json"])
        == 0
    )
    out, err = capsys.readouterr()
    assert json.loads(out) == {"wer": 0}
    assert "takes what it hears in the clean signal" in err


def test_a_recording_of_over_30_s_is_transcribed_to_its_end(transcripts, data_directory):
    speaker_directory = data_directory / "speech/61"
    lines = [line.split(" ", 1) for line in next(speaker_directory.glob("*.txt")).read_text().splitlines()][
        :9
    ]
    samples = np.concatenate([soundfile.read(speaker_directory / f"{name}.flac")[0] for name, _ in lines])
    assert len(samples) > 33 * 16000
    transcript = " ".join(words for _, words in lines)
    scores = conebench.score(estimate=samples, rate=16000, metrics=[TINY], transcript=transcript)
    assert scores.means["wer"] < 0.2
    assert transcript.split()[-1].lower() in scores.rows[0].texts["wer"][-30:].lower()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "./nowhere"}, "model=./nowhere is neither a directory"),
        ({"model": "clean"}, "clean lacks config.json"),
        ({"model": "nobody/nothing"}, "nobody/nothing could not be downloaded .* set model=DIRECTORY"),
        ({"language": "english"}, "does not support language=english"),
    ],
)
def test_an_unavailable_model_is_one_message_before_any_work(transcripts, options, message, monkeypatch):
    if "nobody" in message:
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(ConebenchError, match=message):
        conebench.score(clean="clean", estimate="noisy", metrics=[TINY | options])


@pytest.mark.parametrize(
    ("metric", "module", "extra"), [("wer", "unicode_rbnf", "wer"), (None, "speechmos", "dnsmos")]
)
def test_a_missing_extra_names_the_command_that_installs_it(metric, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConebenchError, match=rf"needs .*{module}.*pip install '\.\[{extra}\]'"):
        conebench.score(estimate=np.ones(9), rate=16000, metrics=metric)
