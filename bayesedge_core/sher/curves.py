"""Sher's sum over the true grey levels, tabled for Gaussian noise.

For n pixels with mean m and a sum of squares Q about that mean, in grey levels,

    ln f = ln Σc P(c) Πi P(oi | c) = -Q / 2σ² + G(n, m)

G is constant on a plateau in the middle of the range. It departs from that near the ends, where the grey levels are
not uniform, and between the levels when σ is below about 2 of them. Only the departure is tabled.
"""

from functools import lru_cache
from math import ceil, log, pi, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesedge_core.compiled import kernel
from bayesedge_core.sher.noise import NEVER, as_distribution

_KNOT_SPACING = 0.03  # In standard deviations of m. Linear interpolation then errs by about 0.0001.
_MOST_KNOTS_PER_SUM = 32
_LEAST_SIGMA = 0.05  # One level is then 20σ: every posterior for whole levels is already what less noise would give.
_END_SIGMAS = 8  # How far an end of the range makes itself felt.
_SUM_SIGMAS = 12  # Further from m than this, a level counts for less than NEVER.
_FLATNESS = 4e-4  # Three curves enter a likelihood ratio, and the posterior moves by at most a quarter of their error.
_GROUPS_PER_SIGMA = 128
_TERMS_AT_ONCE = 1 << 18

Row = NDArray[np.float32]


class Curves(NamedTuple):
    """G for each count n of pixels. The small arrays are indexed by n."""

    precision: np.float32
    """1 / 2σ²."""
    plateau: NDArray[np.float32]
    plateau_start: np.float32
    plateau_stop: np.float32
    knots: NDArray[np.float32]
    first_knot: NDArray[np.int64]
    knots_per_level: NDArray[np.float64]
    last_level: float
    fold: float
    folded: float
    """Between its ends a uniform range repeats with each level, so this many levels from `fold` on are not tabled."""


@kernel
def departures(curves: Curves, count: int, anchors: Row, totals: Row, out: NDArray[np.float64]) -> None:
    """G less its plateau, for sets of `count` pixels whose differences from the `anchors` add up to `totals`.

    Beyond the range G keeps its value at the end, as if the levels went on.
    """
    table, first, density = curves.knots, curves.first_knot[count], curves.knots_per_level[count]
    share = 1 / count
    for at in range(out.size):
        mean = anchors[at] + totals[at] * share
        mean = min(mean, curves.last_level) if mean > 0 else 0.0
        out[at] = first + (mean - min(max(np.floor(mean - curves.fold), 0.0), curves.folded)) * density
    for at in range(out.size):  # On its own, so that the loop above vectorises.
        knot = np.uint32(out[at])
        below, above = table[knot], table[knot + np.uint32(1)]
        out[at] = below + (out[at] - np.floor(out[at])) * (above - below)


@lru_cache(maxsize=64)
def gaussian_curves(levels: int, sigma: float, weights: tuple[float, ...] | None, counts: tuple[int, ...]) -> Curves:
    """The curves for these counts of pixels, with `sigma` in grey levels."""
    sigma = max(sigma, _LEAST_SIGMA)
    fold = ceil(_END_SIGMAS * sigma) + 1
    if weights is None:
        log_weights = np.full(min(levels, 2 * fold + 2), -log(levels))
    else:
        log_weights = np.log(np.maximum(as_distribution(weights, levels), NEVER))
    tabled = len(log_weights)
    half_sums = np.exp(-0.5 * (np.arange(tabled) / sigma) ** 2).cumsum()
    log_normalisers = np.log(half_sums + half_sums[::-1] - 1)

    size = max(counts) + 1
    plateau, first_knot, density = np.zeros(size, np.float32), np.zeros(size, np.int64), np.zeros(size)
    parts: list[NDArray[np.float64]] = []
    middle, start, stop = (tabled - 1) / 2, -np.inf, np.inf
    for count in counts:
        density[count] = _knots_per_level(count, sigma)
        means = np.arange(int((tabled - 1) * density[count]) + 3) / density[count]
        width = sigma / sqrt(count)
        # Thousands of equally likely levels under one bell are summed in groups, which keeps the table quick to build.
        group = 1 if weights else max(int(min(width, tabled) / _GROUPS_PER_SIGMA), 1)
        grouped = np.logaddexp.reduceat(log_weights - count * log_normalisers, np.arange(0, tabled, group))
        curve = _curve((means - (group - 1) / 2) / group, grouped, width / group)
        plateau[count] = np.interp(middle, means, curve)
        first_knot[count] = sum(map(len, parts))
        parts.append(curve - plateau[count])
        off = means[np.abs(parts[-1]) > _FLATNESS]
        start = max(start, off[off <= middle].max(initial=-np.inf) + 1 / density[count])
        stop = min(stop, off[off >= middle].min(initial=np.inf) - 1 / density[count])
    if not start <= middle - 1 < middle + 1 <= stop:
        start, stop = np.inf, -np.inf
    return Curves(
        precision=np.float32(0.5 / sigma**2),
        plateau=plateau,
        plateau_start=np.float32(start),
        plateau_stop=np.float32(stop + levels - tabled),
        knots=np.concatenate(parts, dtype=np.float32),
        first_knot=first_knot,
        knots_per_level=density,
        last_level=float(levels - 1),
        fold=float(fold),
        folded=float(levels - tabled),
    )


def continuous_curves(levels: int, sigma: float, weights: tuple[float, ...] | None) -> Curves:
    """The curves if a true value may lie anywhere between the levels, and the noise is far narrower than they are."""
    counts = np.maximum(np.arange(10), 1)
    shares = np.ones(1) if weights is None else levels * np.maximum(as_distribution(weights, levels), NEVER)
    return Curves(
        precision=np.float32(0.5 / sigma**2),
        plateau=((1 - counts) * log(sqrt(2 * pi) * sigma) - np.log(levels * np.sqrt(counts))).astype(np.float32),
        plateau_start=np.float32(-np.inf if weights is None else np.inf),
        plateau_stop=np.float32(np.inf),
        knots=np.log(np.append(shares, shares[-1])).astype(np.float32),
        first_knot=np.zeros(counts.size, np.int64),
        knots_per_level=np.ones(counts.size),
        last_level=float(shares.size - 1),
        fold=0.0,
        folded=0.0,
    )


def _knots_per_level(count: int, sigma: float) -> float:
    """Where knots are closer than levels, each mean that whole levels can have is a knot, and so is exact."""
    needed = sqrt(count) / (_KNOT_SPACING * sigma)
    return count * min(ceil(needed / count), _MOST_KNOTS_PER_SUM) if needed > 1 else needed


def _curve(means: NDArray[np.float64], log_weights: NDArray[np.float64], width: float) -> NDArray[np.float64]:
    """ln Σc exp(log_weights[c] - (c - m)² / 2 width²) for each m in `means`."""
    levels = len(log_weights)
    span = min(2 * ceil(_SUM_SIGMAS * width) + 2, levels)
    parts = []
    for some in np.array_split(means, ceil(means.size * span / _TERMS_AT_ONCE)):
        near = np.clip(some.astype(np.intp) + 1 - span // 2, 0, levels - span) + np.arange(span)[:, None]
        terms = log_weights[near] - 0.5 * ((near - some) / width) ** 2
        peak = terms.max(axis=0)
        parts.append(peak + np.log(np.exp(terms - peak).sum(axis=0)))
    return np.concatenate(parts)
