"""The likelihoods under Gaussian noise, from each window's sums. Values are in grey levels and are not rounded.

Each kernel first takes every window to lie on the plateau of its curves, in a loop that vectorises, and then adds the
departure for those that do not.
"""

from dataclasses import dataclass
from math import log

import numpy as np
from numpy.typing import NDArray

from bayesedge_core.compiled import inlined, kernel
from bayesedge_core.sher.curves import Curves, departure, gaussian_curves
from bayesedge_core.sher.scores import EDGE, NO_EDGE, Plane, Scores, empty_scores, exp

_SPLITS = 256  # The ways to split nine pixels in two: each of the eight neighbours is with the centre or apart from it.
_APART = np.array([split.bit_count() for split in range(_SPLITS)])
_NEIGHBOURS = np.array([(row, col) for row in range(3) for col in range(3) if (row, col) != (1, 1)])
_TILE = 256  # Windows taken at once. Their terms for all the splits fit the second-level cache.


@inlined
def _off_plateau(curves: Curves, value: np.float32) -> np.bool_:
    return (value < curves.plateau_start) | (value > curves.plateau_stop)


@kernel
def _one_level(values: Plane, curves: Curves, out: Plane) -> None:
    """ln f(all) of each 3x3 window (Eq. 6)."""
    width = out.shape[1]
    totals = np.empty(width, np.float32)
    plateau, ninth = curves.plateau[9], np.float32(1 / 9)
    for row in range(out.shape[0]):
        above, here, below, target = values[row], values[row + 1], values[row + 2], out[row]
        off = np.False_
        for col in range(width):
            # Differences from the centre keep float32 exact enough however bright the window is.
            centre = here[col + 1]
            a, b, c = above[col] - centre, above[col + 1] - centre, above[col + 2] - centre
            d, e = here[col] - centre, here[col + 2] - centre
            f, g, h = below[col] - centre, below[col + 1] - centre, below[col + 2] - centre
            total = ((a + b) + (c + d)) + ((e + f) + (g + h))
            squares = ((a * a + b * b) + (c * c + d * d)) + ((e * e + f * f) + (g * g + h * h))
            target[col] = plateau - (squares - total * ninth * total) * curves.precision
            totals[col] = total
            off |= _off_plateau(curves, centre + total * ninth)
        if off:
            for col in range(width):
                if _off_plateau(curves, here[col + 1] + totals[col] * ninth):
                    target[col] += departure(curves, 9, np.float64(here[col + 1]), np.float64(totals[col]))


@kernel
def _pairs(values: Plane, down: int, curves: Curves, edge: Plane, no_edge: Plane) -> None:
    """ln f(first) f(second) and ln f(both) of each pixel and its neighbour to the south if `down`, or else the east."""
    width = edge.shape[1]
    apart, together, half = curves.plateau[1] + curves.plateau[1], curves.plateau[2], np.float32(0.5)
    for row in range(edge.shape[0]):
        first, second, third = values[row], values[row + down, 1 - down :], values[row + 1 - down, down:]
        edge_row, no_edge_row = edge[row], no_edge[row]
        off = np.False_
        for col in range(width):
            step = second[col] - first[col]
            gap = (step + third[col]) * np.float32(0)  # NaN unless both of the pixel's pairs are there.
            edge_row[col] = apart + gap
            no_edge_row[col] = together - step * step * half * curves.precision + gap
            off |= _off_plateau(curves, first[col]) | _off_plateau(curves, second[col])
        if off:
            for col in range(width):
                if _off_plateau(curves, first[col]) | _off_plateau(curves, second[col]):
                    anchor, rise = np.float64(first[col]), np.float64(second[col] - first[col])
                    edge_row[col] += departure(curves, 1, anchor, 0.0) + departure(curves, 1, anchor, rise)
                    no_edge_row[col] += departure(curves, 2, anchor, rise)


@inlined
def _subset_sums(window: Plane, left: int, size: int, curves: Curves, sums: Plane, off: NDArray[np.bool_]) -> None:
    """For each half of the neighbours, sum their differences from the centre over its 16 subsets."""
    centre = window[1, left + 1 :]
    for at in range(size):
        off[at] = _off_plateau(curves, centre[at])
    for index in range(8):
        neighbour = window[_NEIGHBOURS[index, 0], left + _NEIGHBOURS[index, 1] :]
        half, known = sums[index // 4], 1 << index % 4
        for at in range(size):
            off[at] |= _off_plateau(curves, neighbour[at])
        for subset in range(known):
            without, including = half[subset], half[known + subset]
            for at in range(size):
                including[at] = without[at] + (neighbour[at] - centre[at])


@kernel
def _two_levels(values: Plane, curves: Curves, one_level: Plane, out: Plane) -> None:
    """ln 2⁻⁹ ΣS f(S) f(not S) of each 3x3 window, from each term's ratio to f(all)."""
    sums = np.zeros((2, 16, _TILE), np.float32)
    terms = np.zeros((_SPLITS, _TILE), np.float32)  # Split 0 leaves the window whole, and its log ratio stays 0.
    means, peaks, totals = np.empty(_TILE, np.float32), np.empty(_TILE, np.float32), np.empty(_TILE, np.float32)
    off, off_at, whole = np.empty(_TILE, np.bool_), np.empty(_TILE, np.int64), np.empty(_TILE)
    for row in range(out.shape[0]):
        for left in range(0, out.shape[1], _TILE):
            size = min(_TILE, out.shape[1] - left)
            _subset_sums(values[row : row + 3], left, size, curves, sums, off)
            centre, flat, target = values[row + 1, left + 1 :], one_level[row, left:], out[row, left:]
            off_count = 0
            for at in range(size):
                total = sums[0, 15, at] + sums[1, 15, at]
                means[at], peaks[at], totals[at] = total / np.float32(9), 0, 0
                if off[at] and total == total:
                    whole[at] = departure(curves, 9, np.float64(centre[at]), np.float64(total))
                    off_at[off_count] = at
                    off_count += 1
            for split in range(1, _SPLITS):
                apart, low, high, term = _APART[split], sums[0, split & 15], sums[1, split >> 4], terms[split]
                # Splitting a window lowers its sum of squares by this much for each squared unit of excess.
                gain = np.float32(9 / (apart * (9 - apart))) * curves.precision
                constant = curves.plateau[apart] + curves.plateau[9 - apart] - curves.plateau[9]
                for at in range(size):
                    excess = low[at] + high[at] - np.float32(apart) * means[at]
                    term[at] = excess * excess * gain + constant
                for index in range(off_count):
                    at = off_at[index]
                    anchor, part = np.float64(centre[at]), np.float64(low[at] + high[at])
                    rest = sums[0, 15, at] + sums[1, 15, at] - part
                    both = departure(curves, apart, anchor, part) + departure(curves, 9 - apart, anchor, rest)
                    term[at] += both - whole[at]
                for at in range(size):
                    peaks[at] = term[at] if term[at] > peaks[at] else peaks[at]
            for split in range(_SPLITS):
                term = terms[split]
                for at in range(size):
                    totals[at] += exp(term[at] - peaks[at])
            for at in range(size):
                target[at] = flat[at] + peaks[at] + np.log(totals[at] / np.float32(_SPLITS))


@dataclass(frozen=True)
class GaussianDomain:
    levels: int
    curves: Curves

    @classmethod
    def build(cls, levels: int, sigma: float, weights: tuple[float, ...] | None, detector: str) -> "GaussianDomain":
        counts = {"interior": (9,), "boundary": tuple(range(1, 10)), "gradient": (1, 2)}[detector]
        return cls(levels, gaussian_curves(levels, sigma, weights, counts))

    def interior(self, values: Plane) -> Scores:
        scores = empty_scores(values, tests=1, halo=2)
        _one_level(values, self.curves, scores[0, NO_EDGE])
        scores[0, EDGE] = -9 * log(self.levels)
        return scores

    def boundary(self, values: Plane) -> Scores:
        scores = empty_scores(values, tests=1, halo=2)
        _one_level(values, self.curves, scores[0, NO_EDGE])
        _two_levels(values, self.curves, scores[0, NO_EDGE], scores[0, EDGE])
        return scores

    def gradient(self, values: Plane) -> Scores:
        scores = empty_scores(values, tests=2, halo=1)
        for down, test in enumerate(scores):
            _pairs(values, down, self.curves, test[EDGE], test[NO_EDGE])
        return scores
