"""The conic paper's equations 9 and 10, in logarithms: at 257 atoms the volume is below 2^-257."""

import math
from dataclasses import dataclass

import numpy as np

from conebench.interfaces import Array, Dictionary, Mixture
from conebench_plugins.measures.cones import get_cones

SCALE_ITERATION_COUNT = 12
"""Fixed-point iterations for the importance scales. They affect only the variance of the estimate."""


@dataclass(frozen=True)
class Volume:
    """How much the mixture's rays add to the noise cone's volume (equations 9, 10). Low is alike.

    log btv([A B]) - log btv(B), in nats, where A and B are the rays of the mixture and of the noise, and
    btv is the fraction of the unit ball that lies inside a cone.
    """

    growth: bool = True
    """If false, the log volume of the union alone, which favours the narrowest noise."""
    samples: int = 64
    """The number of Monte Carlo samples."""
    thickness: float = 1e-4
    """Added to the Gram matrix's diagonal, so that a flat cone has a volume."""
    extreme: bool = False
    """Keep only the extreme rays of each dictionary."""

    higher_is_alike = False

    def __post_init__(self) -> None:
        if self.samples < 1:
            raise ValueError(f"samples must be at least 1, not {self.samples}")
        if not self.thickness > 0:
            raise ValueError(f"thickness must be positive, not {self.thickness}")

    def __call__(self, mixture: Mixture, noise: Dictionary) -> float:
        a, b = get_cones(mixture, noise, self.extreme)

        def estimate_cone_volume(rays: Array) -> float:
            draws = mixture.shared(_draw_exponentials, rays.shape[1], self.samples)
            return estimate_log_volume(rays, draws, self.thickness)

        log_union_volume = estimate_cone_volume(np.hstack([a.rays, b.rays]))
        return log_union_volume - estimate_cone_volume(b.rays) if self.growth else log_union_volume


def _draw_exponentials(mixture: Mixture, ray_count: int, sample_count: int) -> Array:
    """rays x samples. All members of the pool share them, so that their sampling errors partly cancel."""
    return np.random.default_rng(mixture.seed).standard_exponential((ray_count, sample_count), np.float32)


def estimate_log_volume(rays: Array, draws: Array, thickness: float) -> float:
    """The log of the fraction of the ball, within their span, that n unit rays W enclose:

        sqrt(det W'W) Gamma(n/2) / (2 pi^(n/2) (n-1)!) E |W u|^-n,    u uniform on the simplex.

    With more rays than bins, det W W' with n the number of bins is used instead: a surrogate, not a volume.
    `rays` is bins x rays. `draws` are standard exponentials, rays x samples.
    """
    ray_count, n = rays.shape[1], min(rays.shape)
    gram = rays.T @ rays if ray_count == n else rays @ rays.T
    log_root_det = np.log(np.linalg.cholesky(gram + thickness * np.eye(n)).diagonal()).sum()
    log_constant = math.lgamma(n / 2) - math.log(2) - n / 2 * math.log(math.pi) - math.lgamma(n)

    # u = x / sum(x). The first two terms are the log importance weight, and the third is log |W u|^-n.
    rays = rays.astype(np.float32)
    scales = _compute_importance_scales(rays, n)
    x = scales[:, None] * draws
    total = x.sum(axis=0, dtype=np.float64)
    energy = np.square(rays @ x).sum(axis=0) + thickness * np.square(x).sum(axis=0)
    terms = np.log(scales).sum() + ray_count * np.log(draws.sum(axis=0, dtype=np.float64) / total)
    terms += n * np.log(total / np.sqrt(energy))
    return float(log_root_det + log_constant + np.logaddexp.reduce(terms) - math.log(len(terms)))


def _compute_importance_scales(rays: Array, n: int) -> Array:
    """A scale for each ray's draws, under which the Monte Carlo terms are constant to first order.

    The rare u where |W u| is small dominate the mean. Without importance sampling, the estimate is
    several nats too low.
    """
    ray_count = rays.shape[1]
    scales = np.ones(ray_count, np.float32)
    for _ in range(SCALE_ITERATION_COUNT):
        centre = rays @ scales
        slope = (ray_count - n) / scales.sum() + n * (centre @ rays) / (centre @ centre)
        scales = np.sqrt(scales / slope)
    return scales
