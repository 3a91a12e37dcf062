"""The basins of all tiles, joined across the tiles' rims and then across every border that is too weak to be a boundary."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesedge_core.vector.basins import OUTSIDE, Basins, Borders, Marks
from bayesedge_core.vector.metric import Metric, run_areas
from bayesedge_core.vector.tile import CERTAIN, gather

_RUNGS = 12  # The weakest borders go first, in this many steps, so that each later one is judged on its whole length.
_DOUBT = 6  # A border counts as having this many more sides at the threshold: a short one is little evidence.


def _groups(size: int, first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.int32]:
    """Each item's group when the given pairs are joined. Groups are numbered in the order of their first items."""
    pairs = sparse.coo_array((np.ones(first.size, bool), (first, second)), shape=(size, size))
    groups: NDArray[np.int32] = sparse.csgraph.connected_components(pairs, directed=False)[1]
    return groups


def _renamed(runs: Marks, owner: NDArray[np.int32], width: int) -> Marks:
    """Give each run to its basin's owner, and join those in a row that then match."""
    basin = np.append(owner, np.int32(OUTSIDE))[runs.basin]
    starts = runs.place % width == 0
    starts[1:] |= basin[1:] != basin[:-1]
    return Marks(runs.place[starts], basin[starts])


def _stitch(tiles: list[Basins], width: int) -> tuple[int, Marks, Borders]:
    """The scene's basins, numbered in the order in which its rows meet them."""
    size = 0
    for tile in tiles:
        tile.runs.basin[tile.runs.basin != OUTSIDE] += size
        for numbers in (tile.rim.basin, tile.borders.first, tile.borders.second):
            numbers += size
        size += tile.size
    run_tables, rims, border_tables = ([tile[part] for tile in tiles] for part in (1, 2, 3))
    tiles.clear()
    place, basin = gather(rims)
    shared = place[1:] == place[:-1]
    owner = _groups(size, basin[1:][shared], basin[:-1][shared])
    runs = _renamed(Marks(*gather(run_tables)), owner, width)

    size = int(owner.max(initial=OUTSIDE)) + 1
    first_place = np.full(size + 1, np.iinfo(np.int64).max)
    np.minimum.at(first_place, runs.basin, runs.place)
    rank = np.argsort(np.argsort(first_place[:-1])).astype(np.int32)
    borders = Borders(*gather([table.between(rank[owner]) for table in border_tables]))
    return size, _renamed(runs, rank, width), borders


class Regions:
    """A partition of the evaluated pixels. Every region is connected through the sides of its pixels."""

    def __init__(self, tiles: list[Basins], shape: tuple[int, int], metric: Metric) -> None:
        """It empties `tiles`, so that they are not held twice."""
        self._width = shape[1]
        size, self._runs, borders = _stitch(tiles, self._width)
        self._owner = np.arange(size, dtype=np.int32)
        self._borders = borders.between(self._owner)
        self.area = np.bincount(self._runs.basin + 1, run_areas(metric, self._runs.place, shape), size + 1)[1:]

    def merge(self, threshold: float, least_area: float) -> None:
        """Merge until every border's mean probability reaches the threshold and every region has the least area.

        A small region with no neighbour stays.
        """
        level = threshold * CERTAIN
        for rung in range(1, _RUNGS):
            borders = self._borders
            self._dissolve(borders.total + _DOUBT * level < (borders.length + _DOUBT) * level * rung / _RUNGS)
        while self._dissolve(self._borders.total < self._borders.length * level) or self.absorb(self.area < least_area):
            pass

    def absorb(self, small: NDArray[np.bool_]) -> bool:
        """Give each small region to the neighbour beyond its weakest border, and say whether any had a neighbour."""
        borders = self._borders
        order = np.lexsort((-borders.length, borders.total / borders.length))
        weakest = np.full(small.size, order.size)
        for side in (borders.first, borders.second):
            np.minimum.at(weakest, side[order], np.arange(order.size))
        chosen = np.zeros(order.size, bool)
        chosen[order[weakest[small & (weakest < order.size)]]] = True
        return self._dissolve(chosen)

    def runs(self) -> Marks:
        """The first pixel and the region of each stretch of a row that lies in one region."""
        self._runs = _renamed(self._runs, self._owner, self._width)
        self._owner = np.arange(self.area.size, dtype=np.int32)
        return self._runs

    def probability(self) -> NDArray[np.float64]:
        """The mean along each region's borders with other regions, or NaN if it has none."""
        borders = self._borders
        sides = np.concatenate([borders.first, borders.second])
        length, total = (np.bincount(sides, np.tile(part, 2), self.area.size) for part in borders[2:])
        mean: NDArray[np.float64] = total / np.where(length, length, np.nan) / CERTAIN
        return mean

    def _dissolve(self, chosen: NDArray[np.bool_]) -> bool:
        if not chosen.any():
            return False
        owner = _groups(self.area.size, self._borders.first[chosen], self._borders.second[chosen])
        self._owner, self._borders, self.area = owner[self._owner], self._borders.between(owner), np.bincount(owner, self.area)
        return True
