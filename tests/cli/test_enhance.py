import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile

from conebench.api.enhance import enhance, enhance_files
from conebench.audio.files import load_audio, open_recording
from conebench.cli import main
from tests.scenes import generate_mixture, generate_noise, generate_speech, measure_snr
from tests.trees import convert_to_pcm, encode_with_ffmpeg, write_file

PLUGIN = """
from dataclasses import dataclass
from conebench.hooks import hookimpl

@dataclass
class Scale:
    by: float = 1.0

    def __call__(self, scene):
        return scene.noisy * (1 / (1 / self.by))

@hookimpl
def conebench_enhancers():
    return {"scale": Scale}
"""
SCALE_ARGUMENTS = ("--plugin", "scale.py", "--enhancer", "scale")


@pytest.fixture
def run_enhance(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scale.py").write_text(PLUGIN)
    soundfile.write("noisy.wav", generate_mixture(1)[1], 16000)
    return lambda *arguments: (main(["enhance", *arguments]), capsys.readouterr().err)


@pytest.mark.parametrize(
    ("name", "subtype", "rate", "channels"),
    [
        ("a.wav", "PCM_16", 16000, 1),
        ("a.WAV", "PCM_24", 44100, 2),
        ("a.wav", "FLOAT", 48000, 3),
        ("a.wav", "ULAW", 8000, 1),
        ("a.wav", "PCM_U8", 8000, 1),
        ("a.flac", "PCM_24", 22050, 2),
        ("a.aiff", "PCM_16", 16000, 1),
        ("a.ogg", "VORBIS", 16000, 1),
        ("a.mp3", "MPEG_LAYER_III", 44100, 2),
    ],
)
def test_the_length_rate_channels_and_format_are_kept(run_enhance, name, subtype, rate, channels):
    clean, noisy = generate_mixture(1.5, rate)
    soundfile.write(name, np.tile(noisy[:, None], channels), rate, subtype)
    status, _ = run_enhance(name, f"out/{name}")
    before, after = (soundfile.info(path) for path in (name, f"out/{name}"))
    for attribute in ("frames", "samplerate", "channels", "format", "subtype"):
        assert getattr(after, attribute) == getattr(before, attribute)
    assert status == 0
    assert measure_snr(clean, soundfile.read(f"out/{name}", always_2d=True)[0][:, -1]) > 5


@pytest.mark.parametrize("name", ["long.wav", "long.mp3"])
def test_a_file_and_its_array_have_the_same_output(run_enhance, name):
    soundfile.write(name, generate_mixture(17)[1], 16000)
    noisy = open_recording(Path(name)).read()[:, 0]
    enhance_files(name, "out.wav")
    np.testing.assert_allclose(soundfile.read("out.wav")[0], enhance(noisy, 16000), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "output_name", "note"),
    [
        ("dropouts.mp3", "dropouts.mp3", "encoded with loss"),
        ("no_length_header.mp3", "no_length_header.mp3", "encoded with loss"),
        ("zero_sizes.wav", "zero_sizes.wav", ""),
        ("voice_memo.m4a", "voice_memo.wav", "written as WAV, and its aac samples became PCM_24"),
        ("browser.webm", "browser.wav", "written as WAV, and its opus samples became PCM_24"),
    ],
)
def test_irregular_files_keep_their_length(run_enhance, data_directory, name, output_name, note):
    status, stderr = run_enhance(str(data_directory / "awkward" / name), "out/", *SCALE_ARGUMENTS)
    before, after = (
        load_audio(open_recording(path), 16000)
        for path in (data_directory / "awkward" / name, Path("out", output_name))
    )
    assert (status, len(after)) == (0, len(before))
    assert len(after) >= 8 * 16000
    assert measure_snr(before, after) > 15
    assert note in stderr


@pytest.mark.parametrize("name", ["hole.ogg", "hole.flac", "hole.mp3", "empty.wav"])
def test_a_damaged_recording_writes_no_output(run_enhance, tmp_path, name):
    content = write_file(tmp_path / name, convert_to_pcm(generate_mixture(40)[1] / 4)).read_bytes()
    offset = len(content) * 3 // 4
    write_file(
        tmp_path / name, np.zeros(0) if name == "empty.wav" else content[:offset] + content[offset + 5000 :]
    )
    status, stderr = run_enhance(name, "out/a.wav", *SCALE_ARGUMENTS)
    assert (status, list(tmp_path.glob("out/*"))) == (2, [])
    assert f"{name}: the file is" in stderr


def test_formats_that_are_only_read_become_wav_under_their_stem(run_enhance, tmp_path):
    samples = convert_to_pcm(generate_mixture(1)[1] / 4)
    write_file(tmp_path / "in/a.wav", samples)
    encode_with_ffmpeg(tmp_path / "in/a.m4a", samples, "aac")
    encode_with_ffmpeg(tmp_path / "in/talk.v2.MP4", samples, "aac", video_seconds=2)
    status, stderr = run_enhance("in", "out", *SCALE_ARGUMENTS)
    lengths = {path.name: soundfile.info(path).frames for path in tmp_path.glob("out/*")}
    assert (status, lengths) == (0, {"a.wav": 16000, "a.m4a.wav": 16000, "talk.v2.wav": 16000})
    assert "talk.v2.MP4: only the audio track was written" in stderr


@pytest.mark.parametrize(("name", "codec"), [("a.wav", "pcm_s16le"), ("a.mka", "flac")])
def test_memory_does_not_grow_with_length(run_enhance, tmp_path, name, codec):
    peaks = []
    for seconds in (40, 240):
        encode_with_ffmpeg(
            tmp_path / name, np.tile(convert_to_pcm(generate_noise(16000) / 10), seconds), codec
        )
        tracemalloc.start()
        assert run_enhance(name, f"{seconds}.wav", *SCALE_ARGUMENTS)[0] == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 2e6


def test_a_few_samples_are_written_unchanged(run_enhance):
    soundfile.write("few.wav", np.array([-32768, 5, 32767], np.int16), 16000)
    assert "left unchanged" in run_enhance("few.wav", "out.wav")[1]
    assert soundfile.read("out.wav", dtype="int16")[0].tolist() == [-32768, 5, 32767]


def test_another_container_keeps_the_sample_format_or_adds_a_note(run_enhance):
    assert run_enhance("noisy.wav", "a.flac") == (0, "")
    soundfile.write("float.wav", generate_noise(4000) / 10, 16000, "FLOAT")
    assert "became PCM_24" in run_enhance("float.wav", "b.flac")[1]
    assert [soundfile.info(name).subtype for name in ("a.flac", "b.flac")] == ["PCM_16", "PCM_24"]


def test_clipping_is_counted_and_floats_never_clip(run_enhance):
    for subtype, peak in (("PCM_16", 1), ("FLOAT", 1.5)):
        soundfile.write("loud.wav", np.r_[np.zeros(4000), 0.75, -0.75], 16000, subtype)
        stderr = run_enhance("loud.wav", "out.wav", "--overwrite", *SCALE_ARGUMENTS, "--option", "by=2")[1]
        assert ("2 samples exceeded full scale" in stderr) == (peak == 1)
        np.testing.assert_allclose(soundfile.read("out.wav")[0][-2:], [peak, -peak], atol=1e-4)


def test_a_directory_continues_after_a_bad_file(run_enhance, tmp_path):
    (tmp_path / "in" / "deep").mkdir(parents=True)
    (tmp_path / "in" / "bad\x1b[2J.wav").write_text("not audio")
    (tmp_path / "in" / "notes.txt").write_text("left out")
    soundfile.write("in/deep/é (1).flac", generate_mixture(1)[1], 16000)
    status, stderr = run_enhance("in", "out")
    assert status == 1
    assert "bad\\x1b[2J.wav: the file is not audio" in stderr
    assert "enhanced 1 of 2 files" in stderr
    assert [path.name for path in (tmp_path / "out").rglob("*.*")] == ["é (1).flac"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["noisy.wav", "noisy.wav", "--overwrite"], "is an input"),
        (["noisy.wav", ".", "--overwrite"], "is an input"),
        (["noisy.wav", "soft.wav", "--overwrite"], "is an input"),
        (["noisy.wav", "hard.wav", "--overwrite"], "is an input"),
        (["noisy.wav", "old.wav", "--overwrite", "--speech", "old.wav"], "is an input"),
        (["noisy.wav", "old.wav"], "exists"),
        (
            ["noisy.wav", "old.wav", "--overwrite", *SCALE_ARGUMENTS, "--option", "by=0"],
            "scale failed: ZeroDivisionError",
        ),
        (["noisy.wav", "out.txt"], "no audio format"),
        ([".", "out"], "within the input directory"),
        (["missing.wav", "out.wav"], "does not exist"),
    ],
)
def test_an_error_changes_no_file(run_enhance, tmp_path, arguments, message):
    def read_contents():
        return {path: path.read_bytes() for path in tmp_path.iterdir()}

    (tmp_path / "soft.wav").symlink_to("noisy.wav")
    (tmp_path / "hard.wav").hardlink_to("noisy.wav")
    soundfile.write("old.wav", generate_speech(1), 16000)
    before = read_contents()
    status, stderr = run_enhance(*arguments)
    assert (status, read_contents()) == (2, before)
    assert message in stderr


def test_the_papers_system_on_a_recording(run_enhance, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "pool" / "hiss").mkdir(parents=True)
    soundfile.write("pool/hiss/1.wav", generate_noise(44100, 1) / 10, 22050)
    soundfile.write("pool/whine.wav", np.sin(np.arange(16000) * 2.5) / 2, 16000)
    soundfile.write("me.wav", generate_speech(6, take=1), 16000)
    result = run_enhance(
        "~/noisy.wav", "~/out.wav", "--speech", "~/me.wav", "--pool", "~/pool", "--measure", "distance"
    )
    assert result[0] == 0
    assert "distance picked the noise hiss" in result[1]
    assert measure_snr(generate_speech(1), soundfile.read("out.wav")[0]) > 3


def test_no_slow_library_is_imported(run_enhance):
    slow_imports = "{'ray', 'mlflow', 'numba', 'pandas', 'hydra', 'av'} & set(sys.modules)"
    code = (
        f"import sys, conebench.cli as c; c.main(['enhance', 'noisy.wav', 'out.wav']); print({slow_imports})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["out.wav", "set()"]
