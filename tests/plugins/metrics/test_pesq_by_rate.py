"""PESQ on test sets of mixed rates."""

import pytest
import soxr

import conebench
from tests.plugins.metrics.signals import add_white_noise, generate_vowel_bursts
from tests.trees import write_file


def generate_signals(rate):
    clean = generate_vowel_bursts()
    return {
        "clean": soxr.resample(clean, 16000, rate),
        "estimate": soxr.resample(add_white_noise(clean), 16000, rate),
    }


@pytest.mark.parametrize(
    ("rate", "variant", "variant_rate"),
    [(8000, "pesq_nb", None), (11025, "pesq_wb", 16000), (16000, "pesq_wb", None), (48000, "pesq_wb", None)],
)
def test_the_variant_is_narrowband_at_8_khz_and_wideband_above(rate, variant, variant_rate):
    signals = generate_signals(rate)
    expected = conebench.score(**signals, rate=rate, metrics=variant, resample=variant_rate).means[variant]
    scores = conebench.score(**signals, rate=rate, metrics="pesq_by_rate")
    assert scores.means["pesq_by_rate"] == pytest.approx(expected, abs=1e-4)


def test_each_file_of_a_mixed_set_is_scored_at_its_own_rate(tmp_path):
    expected_scores = []
    for rate, variant in ((8000, "pesq_nb"), (24000, "pesq_wb")):
        signals = generate_signals(rate)
        expected_scores.append(conebench.score(**signals, rate=rate, metrics=variant).means[variant])
        for role, samples in signals.items():
            write_file(tmp_path / role / f"{rate}.wav", samples, rate, subtype="FLOAT")
    scores = conebench.score(clean=tmp_path / "clean", estimate=tmp_path / "estimate", metrics="pesq_by_rate")
    assert scores.means["pesq_by_rate"] == pytest.approx(sum(expected_scores) / 2, abs=1e-4)


def test_pesq_by_rate_is_not_a_default_metric():
    means = conebench.score(**generate_signals(8000), rate=8000).means
    assert "pesq_nb" in means
    assert "pesq_by_rate" not in means
