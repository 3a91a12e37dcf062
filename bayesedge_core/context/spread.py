"""A band's typical local variation: the one thing about its values that the detector has to know."""

import numpy as np
from numpy.typing import NDArray

_SIDE = 16
_ENOUGH_SQUARES = 256
_MANY_LEVELS = 16


def _varying(squares: NDArray[np.floating]) -> NDArray[np.floating]:
    flat = squares.reshape(-1, _SIDE**2)
    varying: NDArray[np.floating] = flat[np.fmax.reduce(flat, axis=1) > np.fmin.reduce(flat, axis=1)]
    return varying


def spread_of(sample: NDArray[np.floating]) -> float:
    """The median standard deviation of the 16x16 squares that vary, in (window, row, column) values with NaN gaps."""
    padding = [(0, 0), *((0, -size % _SIDE) for size in sample.shape[1:])]
    padded = np.pad(sample, padding, constant_values=np.nan) if np.any(padding) else sample
    windows, rows, cols = padded.shape
    squares = padded.reshape(windows, rows // _SIDE, _SIDE, cols // _SIDE, _SIDE).swapaxes(2, 3)
    # Many windows need only a few squares each, unless most of those are flat.
    seen = np.ascontiguousarray(squares[:, 1::4, 1::2])
    if len(varying := _varying(seen)) < _ENOUGH_SQUARES:
        seen, varying = sample, _varying(squares)
    levels = np.unique(seen)
    steps = np.diff(levels[np.isfinite(levels)])
    if not len(varying):
        return float(steps.min()) if len(steps) else 1.0
    # On a gentle slope the only variation is rounding, whose steps are no boundaries.
    rounding = 3 * float(steps.min()) if len(steps) >= _MANY_LEVELS else 0.0
    return max(float(np.median(np.nanstd(varying, axis=1))), rounding)
