"""The likelihoods under any noise structure, by the sums over the true levels. Values are rounded to grey levels."""

from dataclasses import dataclass
from functools import cached_property
from math import log

import numpy as np
from numpy.typing import NDArray

from bayesedge_core.compiled import kernel
from bayesedge_core.sher.noise import NEVER
from bayesedge_core.sher.scores import EDGE, NO_EDGE, Plane, Scores, empty_scores

Matrix = NDArray[np.float64]


def pair_likelihoods(structure: Matrix, weights: Matrix) -> tuple[Matrix, Matrix]:
    """Section 6.1: ln P(pair | boundary) and ln P(pair | no boundary) for each pair of observed levels."""
    structure = np.maximum(structure, NEVER)
    joint = structure * weights
    single = np.log(joint.sum(axis=1))
    # einsum, because the rounding of a BLAS product depends on how many threads the process has.
    return np.add.outer(single, single), np.log(np.einsum("ac,bc->ab", joint, structure))


@kernel
def _round_to_levels(window: NDArray[np.float64], last: int, out: NDArray[np.int64]) -> bool:
    """Round a window, unless part of it is missing.

    One that reaches beyond the range is first moved into it, because clipping alone would flatten its edges.
    """
    lowest, highest = 0.0, -np.inf
    for value in window:
        if not np.isfinite(value):
            return False
        lowest, highest = min(lowest, value), max(highest, value)
    shift = max(highest - last, lowest)
    for at in range(window.size):
        out[at] = min(max(np.rint(window[at] - shift), 0.0), last)
    return True


@kernel
def _subset_products(structure: Matrix, observed: NDArray[np.int64], out: Matrix) -> None:
    """For each true level, multiply `out[level, 0]` by the probability of each subset of the observed pixels."""
    for pixel in range(observed.size):
        known = 1 << pixel
        for level in range(len(out)):
            chance = structure[observed[pixel], level]
            for subset in range(np.uint64(known)):
                out[level, np.uint64(known) + subset] = out[level, subset] * chance


@kernel
def _two_levels(low: Matrix, high: Matrix) -> float:
    """2⁻⁹ ΣS f(S) f(not S), where S joins a subset of the first five pixels to a subset of the other four."""
    subsets = np.zeros((high.shape[1], low.shape[1]))
    for level in range(len(low)):
        for upper in range(high.shape[1]):
            factor = high[level, upper]
            for lower in range(low.shape[1]):
                subsets[upper, lower] += factor * low[level, lower]
    total = 0.0
    for upper in range(16):
        for lower in range(32):
            total += subsets[upper, lower] * subsets[15 - upper, 31 - lower]
    return total / 512


@kernel
def _windows(values: Plane, structure: Matrix, weights: Matrix, bimodal: bool, edge: Plane, no_edge: Plane) -> None:
    """ln f(all) of each 3x3 window, and if `bimodal` also the log likelihood of two levels."""
    window, observed = np.empty(9), np.empty(9, np.int64)
    low, high = np.ones((weights.size, 32)), np.empty((weights.size, 16))
    for level in range(weights.size):
        high[level, 0] = weights[level]
    for row, col in np.ndindex(edge.shape):
        for pixel in range(9):
            window[pixel] = values[row + pixel // 3, col + pixel % 3]
        if not _round_to_levels(window, weights.size - 1, observed):
            edge[row, col] = no_edge[row, col] = np.nan
            continue
        one_level = 0.0
        for level in range(weights.size):
            chance = weights[level]
            for pixel in range(9):
                chance *= structure[observed[pixel], level]
            one_level += chance
        no_edge[row, col] = np.log(one_level)
        if bimodal:
            _subset_products(structure, observed[:5], low)
            _subset_products(structure, observed[5:], high)
            edge[row, col] = np.log(_two_levels(low, high))


@kernel
def _pairs(values: Plane, apart: Matrix, together: Matrix, out: Scores) -> None:
    pair, observed = np.empty(2), np.empty(2, np.int64)
    for row, col in np.ndindex(out.shape[2:]):
        for down in range(2):
            pair[0], pair[1] = values[row, col], values[row + down, col + 1 - down]
            if not _round_to_levels(pair, len(apart) - 1, observed):
                out[:, :, row, col] = np.nan
                break
            out[down, EDGE, row, col] = apart[observed[0], observed[1]]
            out[down, NO_EDGE, row, col] = together[observed[0], observed[1]]


@dataclass(frozen=True)
class StructuredDomain:
    structure: Matrix
    weights: Matrix

    @cached_property
    def _pair_tables(self) -> tuple[Matrix, Matrix]:
        return pair_likelihoods(self.structure, self.weights)

    def interior(self, values: Plane) -> Scores:
        return self._score_windows(values, bimodal=False)

    def boundary(self, values: Plane) -> Scores:
        return self._score_windows(values, bimodal=True)

    def gradient(self, values: Plane) -> Scores:
        scores = empty_scores(values, tests=2, halo=1)
        _pairs(values, *self._pair_tables, scores)
        return scores

    def _score_windows(self, values: Plane, bimodal: bool) -> Scores:
        scores = empty_scores(values, tests=1, halo=2)
        scores[0, EDGE] = -9 * log(self.weights.size)
        _windows(values, np.maximum(self.structure, NEVER), self.weights, bimodal, *scores[0])
        return scores
