"""The basins of all tiles, joined across the tiles' rims and then across every border that is too weak."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesedge_core.vector.basins import OUTSIDE, Basins, Borders, Marks
from bayesedge_core.vector.metric import Metric, areas
from bayesedge_core.vector.tile import CERTAIN, gather

_RUNGS = 12  # The weakest borders go first, in this many steps, so that each later one is judged on its whole length.
_DOUBT = 6  # A border counts as having this many more sides at the threshold: a short one is little evidence.


def _groups(size: int, first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.int32]:
    """Each item's group when the given pairs are joined. Groups are numbered in the order of their first items."""
    pairs = sparse.coo_array((np.ones(first.size, bool), (first, second)), shape=(size, size))
    groups: NDArray[np.int32] = sparse.csgraph.connected_components(pairs, directed=False)[1]
    return groups


def _stitch(tiles: list[Basins]) -> tuple[int, Marks, Borders]:
    """The scene's basins, numbered in the order in which its rows meet them."""
    firsts = np.cumsum([0, *(tile.size for tile in tiles)])
    spans = [slice(*pair) for pair in pairwise(firsts)]
    place, basin = gather(
        [(tile.rim.place, tile.rim.basin + span.start) for tile, span in zip(tiles, spans, strict=True)]
    )
    shared = place[1:] == place[:-1]
    owner = _groups(firsts[-1], basin[1:][shared], basin[:-1][shared])

    size = int(owner.max(initial=OUTSIDE)) + 1
    first_place = np.full(size + 1, np.iinfo(np.int64).max)
    for tile, span in zip(tiles, spans, strict=True):
        np.minimum.at(first_place, _renamed(tile.runs.basin, owner[span]), tile.runs.place)
    number = np.argsort(np.argsort(first_place[:-1])).astype(np.int32)[owner]
    for tile, span in zip(tiles, spans, strict=True):
        for basins in (tile.runs.basin, tile.borders.first, tile.borders.second):
            basins[:] = _renamed(basins, number[span])
    runs, borders = [tile.runs for tile in tiles], [tile.borders for tile in tiles]
    tiles.clear()
    return size, Marks(*gather(runs)), Borders(*map(np.concatenate, zip(*borders, strict=True)))


def _renamed(basins: NDArray[np.int32], owner: NDArray[np.int32]) -> NDArray[np.int32]:
    return np.append(owner, np.int32(OUTSIDE))[basins]


class Regions:
    """A partition of the evaluated pixels. Every region is connected through the sides of its pixels."""

    def __init__(self, tiles: list[Basins], shape: tuple[int, int], metric: Metric) -> None:
        """It empties `tiles`, so that they are not held twice."""
        self._shape = shape
        size, self._runs, borders = _stitch(tiles)
        self.owner = np.arange(size, dtype=np.int32)
        """For each region as they were at the last call of `runs`, the one that it is part of now."""
        self.borders = borders.between(self.owner)
        self.area = areas(metric, *self._runs, size, shape)

    def merge(self, threshold: float, least_area: float) -> None:
        """Merge until every border's mean evidence reaches the threshold and every region has the least area.

        A small region with no neighbour stays.
        """
        level = threshold * CERTAIN
        for rung in range(1, _RUNGS):
            borders = self.borders
            self._dissolve(borders.evidence + _DOUBT * level < (borders.length + _DOUBT) * level * rung / _RUNGS)
        while self._dissolve(self.borders.evidence < self.borders.length * level) or self._absorb(
            self.area < least_area
        ):
            pass

    def _absorb(self, small: NDArray[np.bool_]) -> bool:
        """Give each small region to the neighbour beyond its weakest border, and say whether any had a neighbour."""
        borders = self.borders
        order = np.lexsort((-borders.length, borders.evidence / borders.length))
        weakest = np.full(small.size, order.size)
        for side in (borders.first, borders.second):
            np.minimum.at(weakest, side[order], np.arange(order.size))
        chosen = np.zeros(order.size, bool)
        chosen[order[weakest[small & (weakest < order.size)]]] = True
        return self._dissolve(chosen)

    def runs(self) -> Marks:
        """The first pixel and the region of each stretch of a row that lies in one region."""
        height, width = self._shape
        place, region = self._runs.place, _renamed(self._runs.basin, self.owner)
        starts = np.append(True, region[1:] != region[:-1])
        starts[np.searchsorted(place, np.arange(height) * width)] = True
        self._runs = Marks(place[starts], region[starts])
        self.owner = np.arange(self.area.size, dtype=np.int32)
        return self._runs

    def probability(self) -> NDArray[np.float64]:
        """The mean along each region's borders with other regions, or NaN if it has none."""
        borders = self.borders
        sides = np.concatenate([borders.first, borders.second])
        length, total = (
            np.bincount(sides, np.tile(part, 2), self.area.size) for part in (borders.length, borders.total)
        )
        mean: NDArray[np.float64] = total / np.where(length, length, np.nan) / CERTAIN
        return mean

    def _dissolve(self, chosen: NDArray[np.bool_]) -> bool:
        if not chosen.any():
            return False
        owner = _groups(self.area.size, self.borders.first[chosen], self.borders.second[chosen])
        self.owner, self.borders = owner[self.owner], self.borders.between(owner)
        self.area = np.bincount(owner, self.area).astype(float, copy=False)
        return True
