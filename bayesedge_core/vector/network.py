"""The skeletons of all tiles as one network, traced from junction to junction."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesedge_core.compiled import kernel
from bayesedge_core.labels import NOT_EVALUATED
from bayesedge_core.vector.metric import Metric, lengths
from bayesedge_core.vector.skeleton import ACROSS, DOWN, Skeleton
from bayesedge_core.vector.tile import CERTAIN, gather

_DEGREE = np.bitwise_count(np.arange(256)).astype(np.int64)
_FIRST = np.array([(code & -code).bit_length() - 1 for code in range(256)])
_SMOOTHINGS = 2  # Together a Gaussian of one pixel along the line.
_WHISKER = 3  # Thinning grows a side branch of up to this many steps from each bump on a band.


class Paths(NamedTuple):
    """Line i visits the network's pixels `pixels[starts[i]:starts[i + 1]]`."""

    pixels: NDArray[np.int64]
    starts: NDArray[np.int64]

    @property
    def ends(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        return self.pixels[self.starts[:-1]], self.pixels[self.starts[1:] - 1]

    def part(self, first: int, count: int) -> "Paths":
        starts = self.starts[first : first + count + 1]
        return Paths(self.pixels[starts[0] : starts[-1]], starts - starts[0])


@kernel
def _neighbour(place: NDArray[np.int64], width: int, pixel: int, heading: int) -> int:
    """The index of a pixel's neighbour. Places are sorted, and a neighbour is usually close: gallop, then bisect."""
    wanted = place[pixel] + DOWN[heading] * width + ACROSS[heading]
    sign = 1 if wanted > place[pixel] else -1
    stride, growing = 1, True
    while place[pixel] != wanted:
        probe = pixel + sign * stride
        if 0 <= probe < place.size and sign * place[probe] <= sign * wanted:
            pixel = probe
            stride *= 2 if growing else 1
        else:
            stride, growing = stride // 2, False
    return pixel


@kernel
def _trace(place: NDArray[np.int64], links: NDArray[np.uint8], width: int, pixels: Any, starts: Any) -> int:
    """Fill `pixels` and `starts`, and count the lines. Closed loops come last, each from its first pixel."""
    unused = links.copy()
    lines = filled = 0
    for loops in (False, True):
        for start in range(place.size):
            while unused[start] and (loops or _DEGREE[links[start]] != 2):
                pixels[filled] = pixel = start
                filled += 1
                while True:
                    heading = _FIRST[unused[pixel]]
                    unused[pixel] ^= 1 << heading
                    pixels[filled] = pixel = _neighbour(place, width, pixel, heading)
                    filled += 1
                    unused[pixel] ^= 1 << (heading ^ 4)
                    if pixel == start or _DEGREE[links[pixel]] != 2:
                        break
                lines += 1
                starts[lines] = filled
    return lines


@kernel
def _erase(place: NDArray[np.int64], links: NDArray[np.uint8], width: int, paths: Paths, lines: Any) -> None:
    """Unlink lines in turn. One is spared if erasing the others has made it part of a longer line."""
    before = links.copy()
    for line in lines:
        pixels = paths.pixels[paths.starts[line] : paths.starts[line + 1]]
        first, last = pixels[0], pixels[-1]
        if _DEGREE[links[first]] == 2 < _DEGREE[before[first]] or _DEGREE[links[last]] == 2 < _DEGREE[before[last]]:
            continue
        for index in range(pixels.size - 1):
            here, there = pixels[index], pixels[index + 1]
            for heading in range(8):
                if links[here] >> heading & 1 and place[there] - place[here] == DOWN[heading] * width + ACROSS[heading]:
                    links[here] ^= 1 << heading
                    links[there] ^= 1 << (heading ^ 4)


@kernel
def _smoothed(place: NDArray[np.int64], links: NDArray[np.uint8], width: int, shift: Any) -> NDArray[np.float32]:
    """Each point but a free end, moved halfway to the mean of its neighbours, which takes the stairs out of a slant."""
    moved: NDArray[np.float32] = shift.copy()
    for pixel in range(place.size):
        degree = _DEGREE[links[pixel]]
        for heading in range(8 if degree > 1 else 0):
            if links[pixel] >> heading & 1:
                other = _neighbour(place, width, pixel, heading)
                moved[pixel, 0] += (ACROSS[heading] + shift[other, 0] - shift[pixel, 0]) / (2 * degree)
                moved[pixel, 1] += (DOWN[heading] + shift[other, 1] - shift[pixel, 1]) / (2 * degree)
    return moved


@kernel
def _cut(place: NDArray[np.int64], links: NDArray[np.uint8], width: int, inside: NDArray[np.bool_]) -> None:
    for pixel in range(place.size):
        for heading in range(0 if inside[pixel] else 8):
            if links[pixel] >> heading & 1 and not inside[_neighbour(place, width, pixel, heading)]:
                links[pixel] ^= 1 << heading


class Network:
    """Every line pixel of a scene, in row order. `points` holds their (x, y) from the scene's north-west corner."""

    def __init__(self, skeletons: list[Skeleton], width: int) -> None:
        """It empties `skeletons`, so that they are not held twice."""
        place, links, shift, self._level, self._tangent, self._sides = gather(skeletons)
        self._graph = place, links, width
        paths = self.trace()
        free = [self._degree(end) == 1 for end in paths.ends]
        steps = np.diff(paths.starts) - 1
        self._erase(paths, (free[0] != free[1]) & (steps <= _WHISKER), steps)
        for _ in range(_SMOOTHINGS):
            shift = _smoothed(*self._graph, shift)
        self.points: NDArray[np.float64] = shift.astype(float)
        self.points[:, 0] += place % width
        self.points[:, 1] += place // width

    def trace(self) -> Paths:
        # Room for the worst case, in which every link is a line. Pages that are never touched cost nothing.
        ends = int(np.bitwise_count(self._graph[1]).sum())
        pixels, starts = np.empty(ends, np.int64), np.zeros(ends // 2 + 1, np.int64)
        lines = _trace(*self._graph, pixels, starts)
        return Paths(pixels[: starts[lines]], starts[: lines + 1])

    def keep(self, inside: NDArray[np.bool_]) -> None:
        """Drop the links that have neither of their `points` inside."""
        _cut(*self._graph, inside)

    def trace_longer(self, least: float, metric: Metric) -> Paths:
        """Erase short lines until none is left. Twigs and bubbles go first, so that what they split is whole again."""
        while True:
            paths = self.trace()
            length = lengths(metric, self.points, *paths)
            short = length < least
            if not short.any():
                return paths
            first, last = paths.ends
            _, pair, count = np.unique(first * len(self.points) + last, return_inverse=True, return_counts=True)
            spare = short & (
                (self._degree(first) == 1) | (self._degree(last) == 1) | (first == last) | (count[pair] > 1)
            )
            self._erase(paths, spare if spare.any() else short, length)

    def probability(self, paths: Paths) -> NDArray[np.float64]:
        level = self._level[paths.pixels]
        return _means(np.where(level == NOT_EVALUATED, np.nan, level), paths) / CERTAIN

    def sides(self, paths: Paths) -> NDArray[np.float64]:
        """(line, side, band): the scene's mean to the left and to the right of each line, with row 0 at the top."""
        steps = np.diff(self.points[paths.pixels], axis=0, append=0)
        steps[paths.starts[1:] - 1] = steps[paths.starts[1:] - 2]
        against = np.vecdot(steps, self._tangent[paths.pixels]) < 0
        sides = self._sides[paths.pixels]
        sides[against] = sides[against, ::-1]
        return _means(sides, paths)

    def _degree(self, pixels: NDArray[np.int64]) -> NDArray[np.uint8]:
        degree: NDArray[np.uint8] = np.bitwise_count(self._graph[1][pixels])
        return degree

    def _erase(self, paths: Paths, chosen: NDArray[np.bool_], size: NDArray[Any]) -> None:
        _erase(*self._graph, paths, np.flatnonzero(chosen)[np.argsort(size[chosen], kind="stable")])


def _means(values: NDArray[Any], paths: Paths) -> NDArray[np.float64]:
    known = ~np.isnan(values)
    totals, counts = (
        np.add.reduceat(part, paths.starts[:-1], dtype=float) for part in (np.where(known, values, 0), known)
    )
    means: NDArray[np.float64] = totals / np.where(counts, counts, np.nan)
    return means
