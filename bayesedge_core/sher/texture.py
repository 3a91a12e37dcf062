"""How much a scene varies inside its regions."""

import numpy as np
from numpy.typing import NDArray

# Of the quantiles from 0.3 to 0.8, this drew about the best boundaries in labelled scenes, over the three detectors.
_QUANTILE = 0.6
_CHI_SQUARED_AT_QUANTILE = 8.3505  # With 8 degrees of freedom.
_STEP_SHARE = 0.9  # A window is a plain step if two levels explain more than this share of its variance.


def variance_within_regions(sample: NDArray[np.float64]) -> float:
    """The variance of the white noise that would make 3x3 windows vary as the sample's do. NaN if it has none.

    Plain steps are left out, or a scene dense with them would hide its own edges. That goes by a window's shape and
    not by its size, so it does not bias the estimate for white noise.
    """
    rows, cols = (size // 3 * 3 for size in sample.shape[1:])
    windows = np.stack([sample[:, row:rows:3, col:cols:3].ravel() for row in range(3) for col in range(3)], axis=1)
    darker = np.arange(1, 9)
    with np.errstate(over="ignore", invalid="ignore"):
        windows = np.sort(windows - windows.mean(axis=1, keepdims=True))
        squares = (windows**2).sum(axis=1)
        explained = (windows[:, :-1].cumsum(axis=1) ** 2 * (9 / (darker * (9 - darker)))).max(axis=1)
    squares = squares[np.isfinite(squares) & (explained <= _STEP_SHARE * squares)]
    return float(np.quantile(squares, _QUANTILE)) / _CHI_SQUARED_AT_QUANTILE if squares.size else np.nan
