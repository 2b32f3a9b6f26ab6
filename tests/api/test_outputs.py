"""Late, short and broken outputs get the same treatment in `run`, `score` and `enhance`."""

import numpy as np
import pytest
import soundfile
import soxr

import conebench
from conebench.errors import ConebenchError
from tests.runs import write_plugin_file
from tests.scenes import generate_mixture, generate_noise

CLEAN, NOISY = generate_mixture(3, snr_db=10)
VARIANTS = {
    "same": lambda x: x,
    "12 late": lambda x: np.r_[np.zeros(12), x],
    "384 late": lambda x: np.r_[np.zeros(384), x],
    "1.5 s late": lambda x: np.r_[np.zeros(24000), x],
    "streamed": lambda x: np.r_[np.zeros(384), x[:-384]],
    "237 short": lambda x: x[:-237],
    "a fifth short": lambda x: x[: len(x) * 4 // 5],
    "inverted": lambda x: -x,
    "zeros": lambda x: 0 * x,
    "wrong rate": lambda x: soxr.resample(x, 16000, 48000)[: len(x)],
    "divided": lambda x: x / 32768,
    "integer scale": lambda x: 32768 * x,
}


def score_variant(name, metrics="si_sdr", **options):
    return conebench.score(
        clean=CLEAN, estimate=VARIANTS[name](NOISY), rate=16000, metrics=metrics, **options
    ).rows[0]


@pytest.mark.parametrize(("name", "samples"), [("12 late", 12), ("384 late", 384), ("1.5 s late", 24000)])
def test_a_delay_is_removed_and_reported(name, samples):
    row = score_variant(name, "si_sdr,stoi")
    assert row.values == score_variant("same", "si_sdr,stoi").values
    assert row.notes == (f"shifted, since it lags by {samples} samples",)
    assert score_variant(name, align=False).values["si_sdr"] < 3


def test_without_alignment_pesq_gets_unmodified_signals():
    from pesq import pesq

    for estimate in (np.r_[np.zeros(4480), NOISY], np.r_[NOISY[:24000], np.zeros(800), NOISY[24000:]]):
        means = conebench.score(
            clean=CLEAN, estimate=estimate, rate=16000, metrics="pesq_wb", align=False
        ).means
        assert means["pesq_wb"] == pytest.approx(pesq(16000, CLEAN, estimate, "wb"), abs=1e-4)


def test_a_short_missing_end_is_cut_and_a_long_one_is_padded():
    complete, cut_row, padded_row = (score_variant(name) for name in ("same", "237 short", "a fifth short"))
    assert cut_row.values["si_sdr"] == pytest.approx(complete.values["si_sdr"], abs=0.05)
    assert "was cut from both" in cut_row.notes[0]
    padded = np.pad(NOISY[:38400], (0, 9600))
    assert (
        padded_row.values == conebench.score(clean=CLEAN, estimate=padded, rate=16000, metrics="si_sdr").means
    )
    assert "scored as silence" in padded_row.notes[0]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("zeros", "silent"),
        ("wrong rate", "does not follow"),
    ],
)
def test_a_broken_output_is_a_failure_with_its_cause(name, cause):
    row = score_variant(name, "segsnr,pesq_wb")
    assert [cause in error for error in row.errors.values()] == [True, True]


@pytest.mark.parametrize(
    ("name", "note"),
    [("inverted", "inverted"), ("divided", "rescaled by +90."), ("integer scale", "rescaled by -90.")],
)
def test_polarity_and_level_are_corrected_and_reported(name, note):
    row = score_variant(name, "segsnr")
    assert note in row.notes[0]
    assert row.values == pytest.approx(score_variant("same", "segsnr").values, abs=0.2)


def test_a_run_treats_each_output_as_score_does(paired_overrides, working_directory):
    systems = {name: lambda noisy, rate, change=change: change(noisy) for name, change in VARIANTS.items()}
    scores = conebench.evaluate(systems, *paired_overrides).scores
    delays = scores.groupby("system")["delay"].agg(set)
    assert delays[["same", "12 late", "1.5 s late", "streamed"]].tolist() == [{0}, {12}, {24000}, {384}]
    clean, noisy = (
        soundfile.read(working_directory / role / "p1_005.wav", dtype="float32")[0]
        for role in ("clean", "noisy")
    )
    for row in scores[scores["utterance"] == "p1_005"].itertuples():
        pair_scores = conebench.score(
            clean=clean, estimate=VARIANTS[row.system](noisy), rate=16000, metrics="si_sdr"
        )
        assert np.nan_to_num(row.enhanced) == pytest.approx(pair_scores.means["si_sdr"] or 0, abs=1e-4)
        assert (row.fault == "system") == (not pair_scores.complete)
    unaligned = conebench.evaluate({"late": systems["12 late"]}, *paired_overrides, "align=false").scores
    assert (unaligned["gain"] < -3).all()
    assert set(unaligned["delay"]) == {0}


@pytest.fixture
def enhance(tmp_path):
    def enhance_with_expression(expression, noisy):
        source = f"class Mine:\n    __call__ = lambda self, scene: (lambda x: {expression})(scene.noisy)"
        return conebench.enhance(
            noisy, 16000, "mine", plugins=[write_plugin_file(tmp_path, source, enhancers=["Mine"])]
        )

    return enhance_with_expression


@pytest.mark.parametrize("expression", ["np.pad(x, (384, 0))[: len(x)]", "np.pad(x, (12, 0))"])
def test_enhance_removes_a_delay_and_keeps_the_last_samples(enhance, expression):
    noisy = np.r_[generate_mixture(12)[1], generate_noise(200_000) / 50]
    np.testing.assert_allclose(enhance(expression, noisy), noisy, atol=1e-6)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [("0 * x", "silent"), ("32768 * x", "integer scale"), ("x[:30000]", "18000 samples short")],
)
def test_enhance_rejects_a_broken_output(enhance, expression, cause):
    with pytest.raises(ConebenchError, match=cause):
        enhance(expression, NOISY)
