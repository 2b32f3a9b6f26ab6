"""The conic paper's experiment as a careful researcher would script it, with no conebench in it.

It works in float32 where scikit-learn does, enhances once for each pool member, and is run on a pool of
processes with one thread each.
"""

import math
import warnings

import librosa
import numpy as np
import pesq
from scipy.optimize import nnls
from scipy.special import logsumexp
from sklearn.decomposition import non_negative_factorization
from threadpoolctl import threadpool_limits

STFT = {"n_fft": 512, "hop_length": 160, "win_length": 400}
UPDATES = {"solver": "mu", "max_iter": 100, "tol": 0}


def start_worker():
    threadpool_limits(1)
    warnings.simplefilter("ignore")


def normalize_columns(matrix):
    return matrix / np.maximum(np.linalg.norm(matrix, axis=0), 1e-30)


def learn_dictionary(recordings, rank):
    v = np.hstack([np.abs(librosa.stft(samples, **STFT)) for samples in recordings])
    return normalize_columns(
        non_negative_factorization(v, n_components=rank, init="random", random_state=0, **UPDATES)[0]
    )


def solve_activations(v, w):
    return non_negative_factorization(v.T, H=w.T, n_components=w.shape[1], update_H=False, **UPDATES)[0].T


def project_points(cone, points):
    return cone @ np.column_stack([nnls(cone, point)[0] for point in points.T])


def compute_distances(cone, points):
    return np.linalg.norm(points - project_points(cone, points), axis=0)


def compute_directed_hausdorff(a, b, from_rays):
    farthest_rays = a[:, np.argsort(from_rays)[-4:]]
    first, second = np.triu_indices(4)
    points, best = np.column_stack([farthest_rays[:, first] + farthest_rays[:, second], a.sum(axis=1)]), 0
    while True:
        residuals = normalize_columns(points) - project_points(b, normalize_columns(points))
        distances = np.linalg.norm(residuals, axis=0)
        if distances.max() < best + 1e-4:
            return best
        best, points = distances.max(), project_points(a, residuals[:, np.argsort(distances)[-3:]])


def compute_cosine_affinity(a, b, rng):
    first, second = (
        normalize_columns(cone @ rng.dirichlet(np.ones(cone.shape[1]), 256).T) for cone in (a, b)
    )
    table, total = first.T @ second, 0
    for _ in range(256):
        row, column = np.unravel_index(table.argmax(), table.shape)
        total += table[row, column]
        table[row] = table[:, column] = -1
    return total / 256


def compute_log_volume(cone, rng):
    n = min(cone.shape)
    gram = cone.T @ cone if cone.shape[1] == n else cone @ cone.T
    lengths = np.linalg.norm(cone @ rng.dirichlet(np.ones(cone.shape[1]), 256).T, axis=0)
    constant = math.lgamma(n / 2) - n / 2 * math.log(math.pi) - math.lgamma(n)
    return np.linalg.slogdet(gram + 1e-4 * np.eye(n))[1] / 2 + constant + logsumexp(-n * np.log(lengths))


def compute_scores(clean, estimate):
    raw = (4.6607 - math.log(4 / (pesq.pesq(16000, clean, estimate, "nb") - 0.999) - 1)) / 1.4945
    window = np.hanning(482)[1:-1, None]
    signal, error = (
        np.sum((librosa.util.frame(x, frame_length=480, hop_length=120) * window) ** 2, axis=0)
        for x in (clean, clean - estimate)
    )
    return np.array([raw, np.clip(10 * np.log10(signal / (error + 1e-20) + 1e-20), -10, 35).mean()])


def run_trial(clean, noisy, speech, oracle, pool):
    """Each system's gains in raw PESQ and segmental SNR."""
    spectrum, rank, noisy_scores = librosa.stft(noisy, **STFT), speech.shape[1], compute_scores(clean, noisy)

    def compute_gain(noise):
        magnitudes = speech @ solve_activations(np.abs(spectrum), np.hstack([speech, noise]))[:rank]
        estimate = librosa.istft(magnitudes * np.exp(1j * np.angle(spectrum)), length=len(noisy), **STFT)
        return compute_scores(clean, estimate) - noisy_scores

    a, rng, measures = learn_dictionary([noisy], rank).astype(float), np.random.default_rng(0), []
    for b in (member.astype(float) for member in pool):
        forward_distances, backward_distances = compute_distances(b, a), compute_distances(a, b)
        hausdorff = max(
            compute_directed_hausdorff(a, b, forward_distances),
            compute_directed_hausdorff(b, a, backward_distances),
        )
        growth = compute_log_volume(np.hstack([a, b]), rng) - compute_log_volume(b, rng)
        measures.append([forward_distances.mean(), -compute_cosine_affinity(a, b, rng), hausdorff, growth])
    members = np.array([compute_gain(member) for member in pool])
    picked = dict(
        zip(("distance", "cosine", "hausdorff", "volume"), members[np.argmin(measures, 0)], strict=True)
    )
    controls = {
        "oracle": compute_gain(oracle),
        "best_in_pool": members.max(axis=0),
        "random_pick": members.mean(axis=0),
    }
    return picked | controls | {"combined": compute_gain(np.hstack(pool))}
