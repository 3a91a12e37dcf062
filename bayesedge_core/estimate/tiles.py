"""Measures a sample in small tiles, so that towns, calm water and flat ground can each be given their due weight."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

LAGS = (1, 4, 8)
_SIDE = 16
_BATCH = 300  # tiles that fit in the processor's cache together
_LARGEST = 1e15  # Sums of its square still fit in float32.


@dataclass(frozen=True)
class Tiles:
    """The last axis of each array is the tile. Values are in the unit that `measure` was given."""

    sums: NDArray[np.float64]
    """(lag, 3, tile): the sums of half the squared difference across, of the same down, and of the squared D."""
    counts: NDArray[np.float64]
    """How many terms are in each of those sums."""
    squares: NDArray[np.float32]
    """(2, tile, window): H² and V² of each 2x2 window, NaN where it has a gap."""

    @property
    def energy(self) -> NDArray[np.float64]:
        """The mean variogram of each tile at a distance of one pixel."""
        return np.asarray(self.sums[0, :2].sum(axis=0) / np.maximum(self.counts[0, :2].sum(axis=0), 1))

    def variograms(self, weights: NDArray[np.float64]) -> NDArray[np.float64]:
        """(lag, 3): the weighted means, or NaN where there are no terms."""
        return np.asarray((self.sums * weights).sum(axis=-1) / (self.counts * weights).sum(axis=-1))


def measure(sample: NDArray[np.float64], unit: float) -> Tiles:
    """Neighbouring tiles share a row or column, so that no 2x2 window falls between them."""
    shape = [min(size, _SIDE) for size in sample.shape[1:]]
    starts = [
        np.minimum(np.arange(0, size - 1, side - 1), size - side)
        for size, side in zip(sample.shape[1:], shape, strict=True)
    ]
    places = [axis.ravel() for axis in np.meshgrid(np.arange(len(sample)), *starts, indexing="ij")]
    view = sliding_window_view(sample, shape, axis=(1, 2))  # type: ignore[call-overload]
    count = len(places[0])
    sums, counts = np.zeros((2, len(LAGS), 3, count))
    squares = np.empty((2, count, (shape[0] - 1) * (shape[1] - 1)), np.float32)
    for start in range(0, count, _BATCH):
        batch = slice(start, start + _BATCH)
        _measure_batch(
            _levelled(view[*(axis[batch] for axis in places)], unit),
            Tiles(sums[..., batch], counts[..., batch], squares[:, batch]),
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
                np.multiply(twice.reshape(-1, twice.shape[-1]).T, 0.25, out=square)
        for kind, difference in enumerate((across, down, across[lag:] - across[:-lag])):
            out.counts[index, kind] = difference.shape[0] * difference.shape[1]
            if has_gaps:
                gaps = np.isnan(difference)
                np.copyto(difference, 0, where=gaps)
                out.counts[index, kind] -= gaps.sum(axis=(0, 1), dtype=np.int16)
            out.sums[index, kind] = np.einsum("ijt,ijt->t", difference, difference)
