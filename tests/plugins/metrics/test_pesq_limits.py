from dataclasses import replace

import numpy as np
import pesq
import pytest
import soundfile

from conebench import contract
from conebench.errors import Unscorable
from conebench.interfaces import Pair
from conebench_plugins.metrics import pesq_library, pesq_limits
from conebench_plugins.metrics.composite import Cbak, Covl, Csig
from conebench_plugins.metrics.pesq import PesqNarrowband, PesqRaw, PesqWideband
from tests.plugins.metrics.signals import add_white_noise, generate_vowel_bursts


def create_burst_pair(count, rate):
    clean = generate_vowel_bursts(0.5 * count, rate, on=0.25, off=0.25)
    return Pair(clean=clean, estimate=add_white_noise(clean, 30), rate=rate)


@pytest.mark.parametrize(("rate", "mode"), [(8000, "nb"), (16000, "nb"), (16000, "wb")])
def test_the_burst_count_matches_pesq_at_borderline_durations(rate, mode):
    generator = np.random.default_rng(0)
    lengths = generator.uniform([0.17, 0.18], [0.2, 0.24], (20, 2))
    clean = np.concatenate([generate_vowel_bursts(on + off, rate, on=on, off=off) for on, off in lengths])
    pair = Pair(clean=clean, estimate=clean, rate=rate)  # It aligns with itself, so PESQ splits no burst.
    count = pesq_limits.count_bursts(pair, mode)
    assert 5 < count < 20
    assert count == pesq_library.run_pesq(pair, mode).count


def test_the_densest_bursts_cannot_overflow_within_the_unchecked_duration():
    counts = []
    for on, off in [(0.18, 0.212), (0.184, 0.212), (0.184, 0.216), (0.188, 0.216)]:
        clean = generate_vowel_bursts(pesq_limits.ALWAYS_SAFE_SECONDS, 8000, on=on, off=off)
        counts.append(pesq_limits.count_bursts(Pair(clean=clean, estimate=clean, rate=8000), "nb"))
    assert 44 <= max(counts) <= pesq_limits.MAX_BURSTS


def test_49_bursts_match_the_pesq_package():
    pair = create_burst_pair(49, 8000)
    assert pesq_limits.count_bursts(pair, "nb") == 49
    assert contract.call_metric(PesqNarrowband(), pair) == pesq.pesq(8000, pair.clean, pair.estimate, "nb")


@pytest.mark.parametrize(
    ("metric", "count", "rate"), [(PesqRaw, 50, 8000), (PesqWideband, 60, 16000), (Csig, 60, 8000)]
)
def test_too_many_bursts_are_rejected_before_pesq_runs(metric, count, rate, monkeypatch):
    monkeypatch.setattr(pesq_limits, "run_pesq", None)
    with pytest.raises(Unscorable, match=f"has {count} bursts"):
        contract.call_metric(metric(), create_burst_pair(count, rate))


def test_two_minutes_are_rejected():
    clean = np.tile(generate_vowel_bursts(rate=8000), 60)
    with pytest.raises(Unscorable, match="at most 95 s"):
        contract.call_metric(PesqRaw(), Pair(clean=clean, estimate=clean, rate=8000))


def test_35_seconds_of_read_speech_match_the_pesq_package(data_directory):
    files = sorted((data_directory / "speech").rglob("*.flac"))[:12]
    clean = np.concatenate([soundfile.read(file)[0] for file in files])[: 35 * 16000]
    pair = Pair(clean=clean, estimate=add_white_noise(clean), rate=16000)
    assert len(clean) == 35 * 16000
    assert contract.call_metric(PesqWideband(), pair) == pesq.pesq(16000, clean, pair.estimate, "wb")


def test_no_score_from_an_alignment_outside_the_signal(monkeypatch):
    # Two unrelated noises can cause this, but not on every platform, and PESQ then reads out of bounds.
    pair = create_burst_pair(4, 8000)
    for field, edge in [("starts", -1), ("ends", 650)]:
        result = pesq_library.run_pesq(pair, "nb")
        assert result.starts[0] == 75
        assert result.ends[result.count - 1] == 575
        getattr(result, field)[1] = edge
        monkeypatch.setattr(pesq_limits, "run_pesq", lambda pair, mode, result=result: result)
        with pytest.raises(Unscorable, match="cannot align"):
            contract.call_metric(PesqRaw(), pair)


def create_aligned_pair(clean, estimate, rate=16000):
    """A pair that alignment made perfect, so that a score shows which signals PESQ was given."""
    return Pair(
        clean=clean, estimate=clean, rate=rate, original=Pair(clean=clean, estimate=estimate, rate=rate)
    )


@pytest.mark.parametrize(
    "distort",
    [
        pytest.param(lambda y: np.r_[np.zeros(4480), y], id="280 ms late"),
        pytest.param(lambda y: np.r_[np.zeros(32000), y], id="2 s late"),
        pytest.param(lambda y: np.r_[y[:23000], np.zeros(1600), y[23000:]], id="a lag that changes"),
        pytest.param(lambda y: y[:-237], id="237 samples short"),
    ],
)
def test_pesq_gets_the_unaligned_signals(distort):
    clean = generate_vowel_bursts(3)
    estimate = distort(add_white_noise(clean, 30))
    for metric, mode in [(PesqWideband(), "wb"), (PesqNarrowband(), "nb")]:
        assert metric(create_aligned_pair(clean, estimate)) == pesq.pesq(16000, clean, estimate, mode)


def test_the_composites_share_one_call_on_the_unaligned_signals(monkeypatch):
    clean, calls = generate_vowel_bursts(3), []
    pair = create_aligned_pair(clean, add_white_noise(clean, 30)[:-237])
    monkeypatch.setattr(
        pesq_limits, "run_pesq", lambda *args: calls.append(args) or pesq_library.run_pesq(*args)
    )
    scores = [metric()(pair) for metric in (Csig, Cbak, Covl, PesqWideband)]
    assert calls == [(pair.original, "wb")]
    assert scores[2] == pytest.approx(1.594 + 0.805 * scores[3])  # LLR and WSS are 0 for the aligned pair.


def test_pesq_scores_a_missing_last_fifth_as_silence():
    clean = generate_vowel_bursts(4)
    short = clean[: len(clean) * 4 // 5]
    padded = Pair(clean=clean, estimate=np.pad(short, (0, len(clean) - len(short))), rate=16000)
    score = PesqWideband()(create_aligned_pair(clean, short))
    assert score == pytest.approx(PesqWideband()(padded), abs=0.1)
    assert score < PesqWideband()(create_aligned_pair(clean, clean)) - 0.4


@pytest.mark.parametrize(("seconds", "reason"), [(0.1, "shorter than 0.25 s"), (100, "at most 95 s")])
def test_the_limits_on_length_hold_for_the_estimate_too(seconds, reason):
    clean = generate_vowel_bursts(rate=8000)
    with pytest.raises(Unscorable, match=reason):
        PesqRaw()(create_aligned_pair(clean, np.resize(clean, round(seconds * 8000)), 8000))


@pytest.mark.parametrize("mode", ["nb", "wb"])
def test_the_burst_count_matches_pesq_with_a_longer_estimate(mode):
    pair = create_burst_pair(8, 16000)
    pair = replace(pair, estimate=np.pad(pair.clean, (0, 48000)))
    assert pesq_limits.count_bursts(pair, mode) == pesq_library.run_pesq(pair, mode).count == 8
