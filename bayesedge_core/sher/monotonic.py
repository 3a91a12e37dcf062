"""Sections 6.2 to 6.4: where the size of the gradient alone gives the probability of a boundary."""

from dataclasses import dataclass
from math import ceil, pi, sqrt

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bayesedge_core.errors import SettingsError
from bayesedge_core.sher.noise import as_distribution, as_structure
from bayesedge_core.sher.structured import pair_likelihoods

TOLERANCE = 0.01
_MARGIN_SIGMAS = 6


@dataclass(frozen=True)
class GradientCheck:
    monotonic: bool
    """Whether the gradient applies to every pair of levels that lies `margin` levels or more from both ends."""
    margin: int
    applies: NDArray[np.bool_]
    """For each pair of observed levels, the ends included, whether the gradient applies."""


def gradient_applies(log_ratio: NDArray[np.floating], tolerance: float = TOLERANCE) -> NDArray[np.bool_]:
    """Which pairs of levels have, at even odds, the posterior that a rising table of their difference gives.

    The table holds the median over all pairs with that difference, raised where a smaller difference has more.
    """
    posterior = (1 + np.tanh(log_ratio / 2)) / 2
    level = np.arange(len(posterior))
    table = np.maximum.accumulate([np.median(posterior.diagonal(difference)) for difference in level])
    return np.asarray(np.abs(posterior - table[np.abs(np.subtract.outer(level, level))]) <= tolerance)


def check_gradient(
    structure: ArrayLike,
    level_weights: ArrayLike | None = None,
    *,
    margin: int | None = None,
    tolerance: float = TOLERANCE,
) -> GradientCheck:
    """Whether the gradient is monotonic in probability under a noise structure (Section 6.2).

    No noise is additive near the ends of a finite grey range, so the verdict leaves out `margin` levels at each end.
    By default that is six times the width of the noise's peak, and at most a third of the range.
    """
    structure = as_structure(structure)
    levels = len(structure)
    if margin is None:
        width = 1 / (sqrt(2 * pi) * np.median(structure.max(axis=0)))
        margin = min(ceil(_MARGIN_SIGMAS * width), (levels - 1) // 3)
    if not 0 <= margin < levels // 2:
        raise SettingsError(f"margin={margin} must be from 0 to {levels // 2 - 1}, to leave levels to compare.")
    apart, together = pair_likelihoods(structure, as_distribution(level_weights, levels))
    inner = slice(margin, levels - margin)
    log_ratio = apart - together
    monotonic = gradient_applies(log_ratio[inner, inner], tolerance).all()
    return GradientCheck(bool(monotonic), margin, gradient_applies(log_ratio, tolerance))
