"""The kernels beside SciPy and scikit-learn, on real spectra."""

import numpy as np
import pytest

from conebench.audio.files import list_audio_files, load_audio, open_recording
from conebench.dictionary import Analysis
from conebench.numerics.cone import Cone
from conebench.numerics.nmf import Nmf, factorise_matrix, refine_factors, solve_activations
from tests.benchmarks import plain

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(scope="module")
def spectra(data_directory):
    speech = [
        load_audio(open_recording(path), 16000)
        for path in list_audio_files(data_directory / "speech/237")[:9]
    ]
    return Analysis().features(*speech), Analysis().features(
        load_audio(open_recording(data_directory / "noise/boat.flac"), 16000)
    )


@pytest.fixture(scope="module", params=[20, 64, 257])
def dictionaries(request, spectra):
    nmf = Nmf(rank=request.param)
    return nmf, *(factorise_matrix(v, nmf, 0)[0] for v in spectra)


def compute_relative_error(estimate, reference):
    return np.linalg.norm(estimate - reference) / np.linalg.norm(reference)


def test_projection(dictionaries, time_call, record_row):
    nmf, speech, noise = dictionaries
    points, cone = speech.astype(float), Cone(noise)
    np.testing.assert_allclose(cone.project(points), plain.project_points(cone.rays, points), atol=1e-8)

    def project_points():
        del cone.gram  # Both sides start from the unit rays alone.
        return cone.project(points)

    seconds, peer_seconds = (
        time_call(project_points, 9),
        time_call(lambda: plain.project_points(cone.rays, points)),
    )
    record_row(f"project {nmf.rank} atoms on a cone of as many", seconds, "scipy.optimize.nnls", peer_seconds)


@pytest.mark.parametrize("frames", [100, 1000])
def test_activations(dictionaries, spectra, frames, time_call, record_row):
    nmf, speech, noise = dictionaries
    v, w = spectra[0][:, :frames] + spectra[1][:, :frames], np.hstack([speech, noise])
    solvers = (lambda: solve_activations(v, w, nmf), lambda: plain.solve_activations(v, w))
    difference = compute_relative_error(*(speech @ solve()[: nmf.rank] for solve in solvers))
    seconds, peer_seconds = map(time_call, solvers)
    record_row(
        f"activations, 2 x {nmf.rank} atoms, {frames} frames",
        seconds,
        "scikit-learn",
        peer_seconds,
        f"{difference:.1%} apart",
    )


@pytest.mark.parametrize("frames", [350, 3000])
def test_learning(dictionaries, spectra, frames, time_call, record_row):
    nmf, v = dictionaries[0], np.ascontiguousarray(spectra[0][:, :frames])
    rng, options = np.random.default_rng(0), {"n_components": nmf.rank, "init": "custom", **plain.UPDATES}
    w, h = (np.abs(rng.standard_normal(shape, np.float32)) for shape in ((257, nmf.rank), (nmf.rank, frames)))
    solvers = (
        lambda: refine_factors(v, w, h, nmf),
        lambda: plain.non_negative_factorization(v, w.copy(), h.copy(), **options)[:2],
    )
    note = "relative error {:.4f} against {:.4f}".format(
        *(compute_relative_error(np.matmul(*solve()), v) for solve in solvers)
    )
    seconds, peer_seconds = (time_call(solve, 2) for solve in solvers)
    record_row(f"learn {nmf.rank} atoms from {frames} frames", seconds, "scikit-learn", peer_seconds, note)
