"""Measures a sample in small tiles, so that towns, calm water and flat ground can each be given their due weight."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from bayesedge_core.estimate.levels import median

LAGS = (1, 4, 8)
_SIDE = 16
_BATCH = 300  # tiles that fit in the processor's cache together
_FEW_TILES = 48
_MOST_SORTED = 600  # tiles
_LARGEST = 1e15  # Sums of its square still fit in float32.


@dataclass(frozen=True)
class Tiles:
    """The last axis of each array is the tile. Values are in the unit that `measure` was given."""

    sums: NDArray[np.float64]
    """(lag, 3, tile): the sums of half the squared difference across, of the same down, and of the squared D."""
    counts: NDArray[np.float64]
    """How many terms are in each of those sums."""
    squares: NDArray[np.float32]
    """(2, window, tile): H² and V² of each 2x2 window, NaN where it has a gap."""

    @cached_property
    def energy(self) -> NDArray[np.float64]:
        """The mean variogram of each tile at a distance of one pixel."""
        return np.asarray(self.sums[0, :2].sum(axis=0) / np.maximum(self.counts[0, :2].sum(axis=0), 1))

    @cached_property
    def live(self) -> NDArray[np.intp]:
        """The tiles that vary and hold a whole window. The others, such as fill or saturation, say nothing."""
        return np.flatnonzero((self.energy > 0) & (self.counts[0, 2] > 0))

    @cached_property
    def windows(self) -> float:
        """How many whole windows the live tiles hold."""
        return float(self.counts[0, 2, self.live].sum())

    @cached_property
    def typical_energy(self) -> float:
        return median(self.energy[self.live])

    @property
    def typical_rise(self) -> float:
        """The median tile's growth a pixel, from lag 4 to lag 8, of the variograms across and down together."""
        return median(self._rises[1]) / 4

    @property
    def typical_squared_slope(self) -> float:
        """Of the median tile. A slope bends the variogram upwards, by half its square times that of the lag."""
        near, far = self._rises
        return max(median(far - 4 / 3 * near) / 14, 0.0)

    @cached_property
    def _rises(self) -> NDArray[np.float64]:
        variograms = (self.sums[:, :2] / self.counts[:, :2]).sum(axis=1)[:, self.live]
        rises = variograms[1:] - variograms[:-1]
        return np.where(np.isnan(rises), 0, rises)

    @cached_property
    def _glance(self) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
        return self._lengths(_FEW_TILES, 1.0, 1.0)

    def _lengths(self, most: int, h_gain: float, v_gain: float) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
        """The squared lengths of the weighted (H, V) as (tile, window), and each tile's number of whole windows."""
        some = self.live[:: ceil(len(self.live) / most) | 1]
        h, v = self.squares.take(some, axis=-1)
        return (h_gain**2 * h + v_gain**2 * v).T.copy(), self.counts[0, 2, some]

    @cached_property
    def flat_share(self) -> float:
        """The share of windows without any contrast, in a typical live tile."""
        lengths, counts = self._glance
        return median((lengths == 0).sum(axis=1) / counts)

    @property
    def evenness(self) -> float:
        """The share of windows with over a quarter of their tile's mean H² + V². For Gaussian noise it is 0.78."""
        lengths, counts = self._glance
        return median((lengths > (np.nansum(lengths, axis=1) / counts / 4)[:, None]).sum(axis=1) / counts)

    def median_lengths(self, h_gain: float, v_gain: float) -> NDArray[np.float32]:
        """The median squared length of the weighted (H, V), in each of a bounded number of live tiles."""
        lengths, counts = self._lengths(_MOST_SORTED, h_gain, v_gain)
        lengths.sort()
        return np.asarray(lengths[np.arange(len(counts)), counts.astype(int) // 2])

    def count_beyond(self, radii: NDArray[np.float64], h_variance: float, v_variance: float) -> NDArray[np.intp]:
        """How many windows have a standardised (H, V) longer than each of the ascending radii."""
        limits, counts = (radii**2).astype(np.float32), np.zeros(len(radii), np.intp)
        squares = self.squares.reshape(2, -1)
        for start in range(0, squares.shape[1], _BATCH * _SIDE**2):
            h, v = squares[:, start : start + _BATCH * _SIDE**2]
            lengths = h * (1 / h_variance) + v * (1 / v_variance)
            lengths = np.sort(lengths.compress(lengths > limits[0]))
            counts += len(lengths) - lengths.searchsorted(limits)
        return counts

    def variograms(self, weights: NDArray[np.float64]) -> NDArray[np.float64]:
        """(lag, 3): the weighted means, or NaN where there are no terms."""
        return np.asarray((self.sums * weights).sum(axis=-1) / (self.counts * weights).sum(axis=-1))


def measure(sample: NDArray[np.float64], unit: float) -> Tiles:
    """Neighbouring tiles share a row or column, so that no 2x2 window falls between them."""
    shape = [ceil((size - 1) / ceil((size - 1) / (_SIDE - 1))) + 1 for size in sample.shape[1:]]
    starts = [
        np.minimum(np.arange(0, size - 1, side - 1), size - side)
        for size, side in zip(sample.shape[1:], shape, strict=True)
    ]
    places = [axis.ravel() for axis in np.meshgrid(np.arange(len(sample)), *starts, indexing="ij")]
    view = sliding_window_view(sample, shape, axis=(1, 2))
    count = len(places[0])
    sums, counts = np.zeros((2, len(LAGS), 3, count))
    squares = np.empty((2, (shape[0] - 1) * (shape[1] - 1), count), np.float32)
    for start in range(0, count, _BATCH):
        batch = slice(start, start + _BATCH)
        _measure_batch(
            _levelled(view[*(axis[batch] for axis in places)], unit),
            Tiles(sums[..., batch], counts[..., batch], squares[..., batch]),
        )
    sums /= np.array([2, 2, 4])[:, None]
    return Tiles(sums, counts, squares)


def _levelled(tiles: NDArray[np.float64], unit: float) -> NDArray[np.float32]:
    """As (row, column, tile), each less one of its own values, so that float32 keeps its differences."""
    level = tiles[:, 0, 0].copy()
    lacking = np.isnan(level)
    level[lacking] = np.fmax.reduce(tiles[lacking], axis=(1, 2))
    tiles -= level[:, None, None]
    tiles *= 1 / unit
    single = np.ascontiguousarray(tiles.transpose(1, 2, 0), np.float32)
    return np.clip(single, -_LARGEST, _LARGEST, out=single)


def _measure_batch(values: NDArray[np.float32], out: Tiles) -> None:
    has_gaps = np.isnan(values).any()
    for index, lag in enumerate(LAGS):
        across, down = values[:, lag:] - values[:, :-lag], values[lag:] - values[:-lag]
        if lag == 1:
            for square, twice in zip(out.squares, (down[:, 1:] + down[:, :-1], across[1:] + across[:-1]), strict=True):
                twice *= twice
                np.multiply(twice.reshape(-1, twice.shape[-1]), 0.25, out=square)
        for kind, difference in enumerate((across, down, across[lag:] - across[:-lag])):
            out.counts[index, kind] = difference.shape[0] * difference.shape[1]
            if has_gaps:
                gaps = np.isnan(difference)
                np.copyto(difference, 0, where=gaps)
                out.counts[index, kind] -= gaps.sum(axis=(0, 1), dtype=np.int16)
            out.sums[index, kind] = np.einsum("ijt,ijt->t", difference, difference)
