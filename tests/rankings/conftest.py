import pytest
import soundfile

import conebench
from tests.rankings.signals import RATE


@pytest.fixture(scope="session")
def voicebank(data_directory):
    """By role and then by name, the samples of the real paired set."""
    return {
        role: {path.stem: soundfile.read(path, dtype="float32")[0] for path in sorted(directory.iterdir())}
        for role in ("clean", "noisy", "cmgan")
        if (directory := data_directory / "voicebank" / role)
    }


@pytest.fixture
def write_set(working_directory):
    """A function that writes a directory of float WAV files, and returns its path."""

    def write_signals(name, signals, rate=RATE):
        (working_directory / name).mkdir()
        for file, samples in signals.items():
            soundfile.write(working_directory / name / f"{file}.wav", samples, rate, subtype="FLOAT")
        return working_directory / name

    return write_signals


@pytest.fixture
def evaluate(working_directory):
    def evaluate_systems(systems, clean, *overrides, noisy=None, metrics="stoi"):
        if noisy:
            overrides += (f"test_set.noisy={noisy}",)
        settings = [
            "mlflow.enabled=false",
            f"cache={working_directory}/cache",
            "ray.workers=0",
            f"metrics=[{metrics}]",
        ]
        return conebench.evaluate(systems, f"test_set.clean={clean}", *settings, *overrides)

    return evaluate_systems
