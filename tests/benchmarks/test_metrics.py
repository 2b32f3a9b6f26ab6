import numpy as np
import pesq
import pystoi
import pytest
import soundfile

from conebench import contract
from conebench.api.score import score
from conebench.interfaces import Pair
from conebench_plugins.metrics import conebench_metrics
from tests.plugins.metrics.signals import add_white_noise

RATE = 16000


@pytest.fixture(scope="module")
def utterances(data_directory):
    return [soundfile.read(path)[0] for path in sorted((data_directory / "speech").rglob("*.flac"))[:96]]


@pytest.mark.parametrize("length", [3, 30])
def test_one_pair(utterances, length, time_call, record_row):
    clean = np.concatenate(utterances[:12])[: length * RATE]
    estimate = add_white_noise(clean)

    def time_metrics(*names):
        def call_metrics():
            pair = Pair(clean=clean, estimate=estimate, rate=RATE)
            return [contract.call_metric(conebench_metrics()[name](), pair) for name in names]

        return time_call(call_metrics)

    pesq_seconds = time_call(lambda: pesq.pesq(RATE, clean, estimate, "wb"))
    stoi_seconds = time_call(
        lambda: [pystoi.stoi(clean, estimate, RATE, extended) for extended in (False, True)]
    )
    record_row(
        f"fwsegsnr + llr + wss, {length} s",
        time_metrics("fwsegsnr", "llr", "wss"),
        "one PESQ call",
        pesq_seconds,
    )
    record_row(f"segsnr, {length} s", time_metrics("segsnr"), "one PESQ call", pesq_seconds)
    record_row(
        f"pesq_wb, {length} s",
        time_metrics("pesq_wb"),
        "one PESQ call",
        pesq_seconds,
        "past 18 s, counts bursts first",
    )
    record_row(f"stoi + estoi, {length} s", time_metrics("stoi", "estoi"), "pystoi", stoi_seconds)
    score_seconds = time_call(
        lambda: score(clean=clean, estimate=estimate, rate=RATE, metrics="pesq_wb,stoi,estoi")
    )
    record_row(f"score() on arrays, {length} s", score_seconds, "pesq + pystoi", pesq_seconds + stoi_seconds)
