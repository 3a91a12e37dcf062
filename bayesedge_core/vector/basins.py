"""The watershed of one tile: more regions than there should be, among whose borders are all the true boundaries.

The landscape rises with the probability and towards every edge pixel, so a ridge carries on across a gap in a boundary.
Each pixel drains to its lowest neighbour. That choice is local, so a basin is the same however the scene is tiled.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesedge_core.compiled import inlined, kernel
from bayesedge_core.labels import NOT_EVALUATED
from bayesedge_core.vector.tile import CERTAIN, Tile

OUTSIDE = -1
"""The basin, or the region, of pixels that were not evaluated."""

_REACH = 8  # An edge pixel raises the ground this far around it, which bridges gaps twice as wide.
HALO = _REACH + 2  # A tile also labels a row and a column of its neighbours', and each looks at the pixel beyond.
_BLURS = 4  # Averagings of neighbours: a Gaussian of one pixel, which gives a flat-topped band a crest.
_FLOOR = 0.05 * CERTAIN  # Lower probabilities are flat, or every ripple in a field would be a basin.
_SLOPE = 0.02 * CERTAIN  # What a pixel of distance from the nearest edge is worth.
_FLANK = 3.5  # This close to an edge pixel, the probability of a pixel that is not one speaks of that edge.
_FLAT, _EAST, _SOUTH, _WEST, _NORTH, _VOID = range(6)


class Borders(NamedTuple):
    """One row for each pair of neighbours."""

    first: NDArray[Any]
    second: NDArray[Any]
    length: NDArray[Any]
    """In sides of pixels."""
    total: NDArray[Any]
    """The sum of the levels of probability along it."""
    evidence: NDArray[Any]
    """The same without the flanks of other boundaries, which a false border crosses at both its ends."""

    def between(self, owner: NDArray[Any]) -> "Borders":
        """The borders that are left when each basin becomes part of its owner."""
        first, second = owner[self.first], owner[self.second]
        apart = first != second
        first, second = first[apart], second[apart]
        pairs = np.minimum(first, second).astype(np.int64) << 32 | np.maximum(first, second)
        order = np.argsort(pairs)
        pairs = pairs[order]
        starts = np.flatnonzero(np.diff(pairs, prepend=-1))
        order = np.flatnonzero(apart)[order]
        sums = [_narrowed(np.add.reduceat(part[order], starts, dtype=np.int64)) for part in self[2:]]
        pairs = pairs[starts]
        return Borders((pairs >> 32).astype(np.int32), pairs.astype(np.int32), *sums)


def _narrowed(sums: NDArray[np.int64]) -> NDArray[Any]:
    return sums.astype(np.int32) if sums.max(initial=0) < 2**31 else sums


class Marks(NamedTuple):
    """The basins of some pixels."""

    place: NDArray[np.int64]
    """The index in the flattened scene."""
    basin: NDArray[np.int32]


class Basins(NamedTuple):
    size: int
    """How many there are."""
    runs: Marks
    """The first pixel of each stretch of a row that lies in one basin."""
    rim: Marks
    """The pixels that a neighbouring tile labels too."""
    borders: Borders


def _distance(edge: NDArray[np.bool_], offset: float) -> NDArray[np.float32]:
    """From each pixel's centre to the nearest true edge position, up to `_REACH`. It trims `_REACH` off each side."""
    squared = np.where(edge, np.uint16(0), np.uint16((2 * _REACH) ** 2))  # In half pixels, to stay whole.
    for _ in range(2):
        size = len(squared) - 2 * _REACH
        nearest = np.full_like(squared[:size], (2 * _REACH) ** 2)
        for start in range(2 * _REACH + 1):
            np.minimum(nearest, squared[start : start + size] + round(2 * (start - _REACH + offset)) ** 2, out=nearest)
        squared = nearest.T
    distance: NDArray[Any] = np.sqrt(squared, dtype=np.float32) / 2
    return distance


def _blurred(level: NDArray[np.uint8], offset: float) -> NDArray[np.float32]:
    """The probability at each pixel's centre, smoothed. It trims `_REACH` off each side."""
    # An odd number of averagings moves the picture by half a pixel, which undoes the detector's offset.
    passes = _BLURS + round(2 * offset)
    kept = slice(_REACH - (passes + 1) // 2, passes // 2 - _REACH)
    total = level[kept, kept].astype(np.float32)
    for _ in range(passes):
        total = total[1:] + total[:-1]
        total = total[:, 1:] + total[:, :-1]
    return total / np.float32(4**passes)


@kernel
def _drains(height: NDArray[np.float32]) -> NDArray[np.uint8]:
    """Where each pixel but the outermost drains to. NaN is no ground."""
    drains = np.empty((height.shape[0] - 2, height.shape[1] - 2), np.uint8)
    for row in range(1, height.shape[0] - 1):
        for col in range(1, height.shape[1] - 1):
            lowest = height[row, col]
            drain = _FLAT if lowest == lowest else _VOID
            around = height[row, col + 1], height[row + 1, col], height[row, col - 1], height[row - 1, col]
            for side in range(4):
                if around[side] < lowest:
                    lowest, drain = around[side], _EAST + side
            # A valley that runs on diagonally is no basin: the pixel joins the lower of the two on the way.
            corners = (
                height[row + 1, col + 1],
                height[row + 1, col - 1],
                height[row - 1, col - 1],
                height[row - 1, col + 1],
            )
            for side in range(4 if drain == _FLAT else 0):
                way = (side + 1) % 4 if around[(side + 1) % 4] < around[side] else side
                if corners[side] < lowest and around[way] == around[way]:
                    lowest, drain = corners[side], _EAST + way
            drains[row - 1, col - 1] = drain
    return drains


@inlined
def _root(parent: NDArray[np.int32], pixel: int) -> int:
    while parent[pixel] != pixel:
        parent[pixel] = parent[parent[pixel]]
        pixel = parent[pixel]
    return pixel


@kernel
def _label(drains: NDArray[np.uint8], width: int) -> NDArray[np.int32]:
    """Number the groups of pixels that drain into one another or share a flat, in the flattened tile."""
    parent = np.empty(drains.size, np.int32)
    for pixel in range(drains.size):
        parent[pixel] = pixel
        for other, there, back in ((pixel - 1 if pixel % width else -1, _WEST, _EAST), (pixel - width, _NORTH, _SOUTH)):
            if other >= 0 and (
                drains[pixel] == there or drains[other] == back or drains[pixel] == drains[other] == _FLAT
            ):
                one, two = _root(parent, pixel), _root(parent, other)
                parent[max(one, two)] = min(one, two)
    count = 0
    for pixel in range(drains.size):  # A parent comes before its children, so it has its number by then.
        if drains[pixel] == _VOID:
            parent[pixel] = OUTSIDE
        elif parent[pixel] == pixel:
            parent[pixel] = count
            count += 1
        else:
            parent[pixel] = parent[parent[pixel]]
    return parent


def _cracks(basin: NDArray[np.int32], layers: list[NDArray[np.uint8]], offset: float) -> Borders:
    """The tile's own pixels whose eastern neighbour lies in another basin. `layers` start one pixel before `basin`."""
    west, east = basin[:-1, :-1], basin[:-1, 1:]
    rows, cols = np.nonzero((west != east) & (west != OUTSIDE) & (east != OUTSIDE))
    # The two results nearest to the side between them: at its ends if results lie on corners, and else beside it.
    own, other = (rows + 1, cols + 1), (rows, cols + 1) if offset else (rows + 1, cols + 2)
    levels = [np.maximum(layer[own], layer[other]) for layer in layers]
    return Borders(west[rows, cols], east[rows, cols], np.ones(rows.size, np.uint8), *levels)


def basins(tile: Tile) -> Basins:
    level, edge = tile.level, tile.edge
    void = level == NOT_EVALUATED
    level[void] = 0
    near = np.s_[_REACH + 1 : -_REACH, _REACH + 1 : -_REACH]  # From one pixel before the tile's own to two after.
    distance = _distance(edge, tile.offset)[1:, 1:]
    height = np.maximum(_blurred(level, tile.offset)[1:, 1:], _FLOOR) - _SLOPE * distance
    height[void[near]] = np.nan
    drains = _drains(np.ascontiguousarray(height))
    basin = _label(drains.ravel(), drains.shape[1]).reshape(drains.shape)
    size = int(basin.max()) + 1

    layers = [level[near], level[near] * (edge[near] | (distance >= _FLANK))]
    eastward = _cracks(basin, layers, tile.offset)
    southward = _cracks(basin.T, [layer.T for layer in layers], tile.offset)
    cracks = Borders(*map(np.concatenate, zip(eastward, southward, strict=True)))

    def marks(chosen: NDArray[np.bool_]) -> Marks:
        rows, cols = np.nonzero(chosen)
        return Marks(tile.places(rows, cols), basin[rows, cols])

    starts = np.ones_like(basin[:-1, :-1], bool)
    starts[:, 1:] = basin[:-1, 1:-1] != basin[:-1, :-2]
    rim = basin != OUTSIDE
    rim[1:-1, 1:-1] = False
    return Basins(size, marks(starts), marks(rim), cracks.between(np.arange(size, dtype=np.int32)))
