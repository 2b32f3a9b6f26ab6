import os
import subprocess
import sys
import time

import noisereduce
import numpy as np
import pytest
import soundfile

from conebench.api.enhance import System
from tests.scenes import generate_mixture, generate_speech

SINGLE_THREAD_ENV = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
PEER_SCRIPT = (
    "import sys, noisereduce, soundfile; noisy, rate = soundfile.read(sys.argv[1]);"
    "soundfile.write(sys.argv[2], noisereduce.reduce_noise(noisy, rate), rate)"
)
# A child's peak includes its parent's at the fork, so a small intermediate process starts it.
PEAK_MEMORY_SCRIPT = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


@pytest.mark.parametrize(
    ("name", "length", "rate"),
    [
        ("adaptive_nmf_generic", 5, 16000),
        ("adaptive_nmf_generic", 120, 16000),
        ("adaptive_nmf_generic", 120, 48000),
        ("adaptive_nmf", 120, 16000),
        ("log_mmse", 120, 16000),
    ],
)
def test_an_array(time_call, record_row, name, length, rate):
    noisy = np.tile(generate_mixture(5, rate)[1], length // 5)
    system = System(name, speech=generate_speech(10, rate, take=1) if name == "adaptive_nmf" else None)
    seconds = time_call(lambda: system(noisy, rate))
    peer_seconds = time_call(lambda: noisereduce.reduce_noise(noisy, rate))
    record_row(
        f"{name}, {length} s at {rate} Hz",
        seconds,
        "noisereduce",
        peer_seconds,
        f"{length / seconds:.0f}x real time",
    )


def test_a_short_file(time_call, time_command, record_row, tmp_path):
    soundfile.write(noisy := tmp_path / "noisy.wav", generate_mixture(5)[1], 16000)
    out = tmp_path / "out.wav"
    seconds = min(time_command("enhance", noisy, out, "--overwrite", env=SINGLE_THREAD_ENV) for _ in range(3))
    peer_seconds = time_call(
        lambda: subprocess.run(
            [sys.executable, "-c", PEER_SCRIPT, noisy, out], check=True, env=SINGLE_THREAD_ENV
        )
    )
    record_row("conebench enhance, 5 s", seconds, "noisereduce script", peer_seconds)


def test_memory_is_flat(record_row, tmp_path):
    chunk = generate_mixture(5)[1]
    for minutes in (5, 30):
        with soundfile.SoundFile(noisy := tmp_path / f"{minutes}.wav", "w", 16000, 1) as sound:
            for _ in range(12 * minutes):
                sound.write(chunk)
        start, arguments = (
            time.perf_counter(),
            ["-m", "conebench", "enhance", noisy, tmp_path / f"{minutes}.flac"],
        )
        peak = int(
            subprocess.check_output([sys.executable, "-c", PEAK_MEMORY_SCRIPT, sys.executable, *arguments])
        )
        note = f"its largest process: {peak / (1e6 if sys.platform == 'darwin' else 1e3):.0f} MB"
        record_row(f"conebench enhance, {minutes} minutes", time.perf_counter() - start, note=note)
