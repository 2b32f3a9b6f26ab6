import csv

import numpy as np
import pesq
import pystoi
import pytest
import soundfile
from scipy import linalg

from conebench import contract
from conebench.errors import ConebenchError, Unscorable
from conebench.interfaces import Pair
from conebench_plugins.metrics import conebench_metrics, pesq_limits
from tests.plugins.metrics.signals import add_white_noise, generate_vowel_bursts

METRICS = {name: factory() for name, factory in conebench_metrics().items() if not hasattr(factory, "needs")}
CLEAN = generate_vowel_bursts()
NOISY = add_white_noise(CLEAN)


def compute_score(name, clean=CLEAN, estimate=NOISY, rate=16000):
    return contract.call_metric(METRICS[name], Pair(clean=clean, estimate=estimate, rate=rate))


def compute_scores(clean, estimate, rate):
    pair = Pair(clean=clean, estimate=estimate, rate=rate)
    defined = {name: metric for name, metric in METRICS.items() if rate in getattr(metric, "rates", [rate])}
    return {name: contract.call_metric(plugin, pair) for name, plugin in defined.items()}


def split_frames(signal, rate):
    length = round(0.03 * rate)
    hop, window = length // 4, np.sin(np.pi * np.arange(1, length + 1) / (length + 1)) ** 2
    return [
        signal[start : start + length] * window for start in range(0, len(signal) - length - hop + 1, hop)
    ]


@pytest.mark.parametrize("degraded", ["noisy.wav", "processed.wav"])
def test_published_scores(data_directory, degraded):
    directory = data_directory / "metrics"
    expected = {
        row["metric"].removesuffix("_mos_lqo"): float(row["expected"])
        for row in csv.DictReader((directory / "expected.csv").read_text().splitlines())
        if row["degraded"] == degraded and row["metric"] != "cepstral_distance"
    }
    clean, rate = soundfile.read(directory / "clean.wav")
    actual = compute_scores(clean, soundfile.read(directory / degraded)[0], rate)
    assert len(expected) == 9
    assert {name: actual[name] for name in expected} == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("rate", [8000, 16000])
def test_less_noise_is_better_in_each_declared_direction_and_range(rate):
    clean = generate_vowel_bursts(rate=rate)
    scores_by_snr = [
        compute_scores(clean, estimate, rate)
        for estimate in (add_white_noise(clean, 5), add_white_noise(clean, 15), clean)
    ]
    assert set(METRICS) - set(scores_by_snr[0]) == ({"pesq_wb"} if rate == 8000 else set())
    for name in scores_by_snr[0]:
        plugin, values = METRICS[name], [step[name] for step in scores_by_snr]
        assert all(plugin.bounds[0] <= value <= plugin.bounds[1] for value in values), name
        worst, middle, best = values if plugin.higher_is_better else values[::-1]
        assert worst < middle < best, name


def test_a_perfect_estimate_gets_finite_best_scores():
    best = {
        "pesq_raw": 4.5,
        "pesq_nb": 4.549,
        "pesq_wb": 4.644,
        "pesq_by_rate": 4.644,
        "segsnr": 35,
        "si_sdr": 100,
        "stoi": 1,
    }
    best |= {"estoi": 1, "fwsegsnr": 35, "llr": 0, "wss": 0, "csig": 5, "cbak": 5, "covl": 5}
    best |= {"lsd": 0, "mcd": 0}
    assert compute_scores(CLEAN, CLEAN, 16000) == pytest.approx(best, abs=1e-3)


def test_pesq_matches_the_package_in_three_scales():
    narrow = pesq.pesq(16000, CLEAN, NOISY, "nb")
    assert compute_score("pesq_nb") == narrow
    assert compute_score("pesq_wb") == pesq.pesq(16000, CLEAN, NOISY, "wb")
    assert 0.999 + 4 / (1 + np.exp(4.6607 - 1.4945 * compute_score("pesq_raw"))) == pytest.approx(narrow)


def test_all_metrics_of_a_pair_cost_two_pesq_calls(monkeypatch):
    modes, run_pesq = [], pesq_limits.run_pesq
    monkeypatch.setattr(
        pesq_limits, "run_pesq", lambda pair, mode: modes.append(mode) or run_pesq(pair, mode)
    )
    compute_scores(CLEAN, NOISY, 16000)
    assert modes == ["nb", "wb"]


def test_wideband_pesq_is_rejected_at_8_khz():
    with pytest.raises(ConebenchError, match="pesq_wb is defined at 16000 Hz"):
        contract.check_metric_rate(METRICS["pesq_wb"], "pesq_wb", {"a": 8000})
    with pytest.raises(Unscorable, match="8000 Hz"):
        compute_score("pesq_wb", rate=8000)


@pytest.mark.parametrize("rate", [8000, 10000, 16000, 22050, 10007])
@pytest.mark.parametrize("name", ["stoi", "estoi"])
def test_stoi_matches_pystoi(name, rate):
    expected = pystoi.stoi(CLEAN, NOISY, rate, extended=name == "estoi")
    assert compute_score(name, rate=rate) == pytest.approx(expected, abs=1e-9)


def test_estoi_is_deterministic_and_preserves_the_global_generator():
    gated = np.where(np.arange(len(NOISY)) < 16000, NOISY, 0)  # pystoi draws random numbers for these frames.
    values = []
    for seed in (1, 2):
        np.random.seed(seed)  # noqa: NPY002
        values.append(compute_score("estoi", estimate=gated))
        assert np.random.random() == np.random.RandomState(seed).random()  # noqa: NPY002
    assert values[0] == values[1]


@pytest.mark.parametrize("gain", [1e-6, -1, 30])
def test_si_sdr_is_the_ratio_to_orthogonal_noise_at_any_gain(gain):
    noise = NOISY - CLEAN * (NOISY @ CLEAN) / (CLEAN @ CLEAN)
    noise *= np.linalg.norm(CLEAN) / np.linalg.norm(noise) * 10 ** (-7 / 20)
    assert compute_score("si_sdr", estimate=gain * (CLEAN + noise)) == pytest.approx(7)
    assert compute_score("si_sdr", estimate=gain * CLEAN) == pytest.approx(100)
    assert compute_score("si_sdr", estimate=gain * noise) == pytest.approx(-100)


@pytest.mark.parametrize(("gain", "expected"), [(0.9, 20), (0, 0), (11, -10), (1.001, 35)])
def test_segsnr_of_a_wrong_gain(gain, expected):
    assert compute_score("segsnr", estimate=gain * CLEAN) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("rate", [8000, 16000, 44100, 48000])
def test_segsnr_agrees_with_a_loop_over_frames(rate):
    frames = zip(split_frames(CLEAN, rate), split_frames(CLEAN - NOISY, rate), strict=True)
    expected = np.mean([np.clip(10 * np.log10(x @ x / (e @ e)), -10, 35) for x, e in frames])
    assert compute_score("segsnr", rate=rate) == pytest.approx(expected)


@pytest.mark.parametrize(("rate", "order"), [(8000, 10), (16000, 16)])
def test_llr_and_the_composites_agree_with_scipys_toeplitz_solver(rate, order):
    def fit_lpc(frame):
        lags = np.correlate(frame, frame, "full")[len(frame) - 1 :][: order + 1]
        return linalg.toeplitz(lags), np.r_[1, -linalg.solve_toeplitz(lags[:-1], lags[1:])]

    estimate = add_white_noise(CLEAN, 15)
    fits = zip(
        map(fit_lpc, split_frames(CLEAN, rate)), map(fit_lpc, split_frames(estimate, rate)), strict=True
    )
    ratios = np.sort([np.log(b @ matrix @ b / (a @ matrix @ a)) for (matrix, a), (_, b) in fits])
    ratios = ratios[: int(0.95 * len(ratios) + 0.5)]
    actual = compute_scores(CLEAN, estimate, rate)
    assert actual["llr"] == pytest.approx(np.minimum(ratios, 2).mean())
    quality, wss = actual["pesq_raw" if rate == 8000 else "pesq_wb"], actual["wss"]
    assert actual["csig"] == pytest.approx(3.093 - 1.029 * ratios.mean() + 0.603 * quality - 0.009 * wss)
    assert actual["cbak"] == pytest.approx(1.634 + 0.478 * quality - 0.007 * wss + 0.063 * actual["segsnr"])
    assert actual["covl"] == pytest.approx(1.594 + 0.805 * quality - 0.512 * ratios.mean() - 0.007 * wss)


@pytest.mark.parametrize("name", ["fwsegsnr", "llr", "wss"])
def test_spectral_shapes_ignore_the_estimates_gain(name):
    assert compute_score(name, estimate=7 * NOISY) == pytest.approx(compute_score(name))


@pytest.mark.parametrize("name", METRICS)
def test_no_score_for_a_silent_reference_or_a_tiny_clip(name):
    with pytest.raises(Unscorable, match="reference is silent"):
        compute_score(name, np.zeros(16000), NOISY[:16000])
    with pytest.raises(Unscorable, match="shorter than"):
        compute_score(name, CLEAN[:10], NOISY[:10])


@pytest.mark.parametrize("name", [name for name in METRICS if name != "segsnr"])
def test_no_score_for_a_silent_estimate(name):
    with pytest.raises(Unscorable, match="estimate is silent"):
        compute_score(name, estimate=np.zeros_like(CLEAN))


@pytest.mark.parametrize("name", ["stoi", "estoi", "pesq_raw", "pesq_wb", "covl"])
@pytest.mark.filterwarnings("error")
def test_no_sentinel_for_too_little_speech(name):
    short_burst = generate_vowel_bursts(on=0.05, off=2)
    with pytest.raises(Unscorable, match="speech"):
        compute_score(name, short_burst, add_white_noise(short_burst))


def test_stoi_of_a_long_recording_matches_pystoi():
    clean, noisy = np.tile(CLEAN, 9), np.tile(NOISY, 9)
    assert compute_score("stoi", clean, noisy) == pytest.approx(pystoi.stoi(clean, noisy, 16000), abs=1e-9)


def test_no_pesq_for_an_estimate_that_underflows():
    with pytest.raises(Unscorable, match="too faint"):
        compute_score("pesq_raw", estimate=1e-40 * NOISY)


CLICK = np.eye(1, 16000, 15999)[0]
TONE = np.sin(2 * np.pi * 440 * np.arange(16000) / 16000)
GATED = np.where(np.abs(CLEAN[:16000]) > 1e-3, CLEAN[:16000], 0)
EDGE_CASES = {
    "one sample": (CLICK, CLICK),
    "constant": (np.ones(16000), np.ones(16000)),
    "tone": (TONE, add_white_noise(TONE)),
    "digital pauses in the reference": (GATED, NOISY[:16000]),
    "digital pauses in the estimate": (CLEAN[:16000], GATED),
    "integer scale": (32768 * CLEAN[:16000], 32768 * NOISY[:16000]),
    **{f"{length} samples": (CLEAN[:length], NOISY[:length]) for length in (640, 4000, 6400)},
}


@pytest.mark.parametrize("case", EDGE_CASES)
@pytest.mark.filterwarnings("error")
def test_edge_cases_get_a_score_in_range_or_a_reason(case):
    clean, estimate = EDGE_CASES[case]
    pair, reasons = Pair(clean=clean, estimate=estimate, rate=16000), {}
    for name, plugin in METRICS.items():
        try:
            assert plugin.bounds[0] <= contract.call_metric(plugin, pair) <= plugin.bounds[1], name
        except Unscorable as error:
            reasons[name] = str(error)
    assert all(reasons.values())
    assert not reasons or not case.startswith(("digital", "integer"))


@pytest.mark.parametrize("name", ["llr", "fwsegsnr"])
def test_digital_silence_in_the_reference_is_left_out(name):
    def score_padded(zeros):
        clean = np.r_[np.zeros(zeros), CLEAN]
        return compute_score(name, clean, np.r_[np.full(zeros, 0.01), NOISY])

    assert score_padded(12000) == pytest.approx(score_padded(1200))
