"""Notices pixels that were repeated to put a coarse band on a finer grid."""

from math import ceil

import numpy as np
from numpy.typing import NDArray

Sample = NDArray[np.float64]

_WIDEST = 6  # 60 m on a 10 m grid. Larger blocks are taken for things in the scene.
_LINES = 48
_LEAST_RUNS = 24
_LEAST_LEVELS = 5  # A chequerboard has regular runs too.


def own_pixels(sample: Sample, spacing: int | None) -> tuple[Sample, int]:
    """The sample with each of the band's own pixels once, and the spacing."""
    if spacing is not None:
        return sample[:, ::spacing, ::spacing], spacing
    across = _period(sample)
    down = _period(sample.transpose(0, 2, 1)) if across > 1 else 1.0
    spacing = round(min(across, down))
    if not 1 < spacing <= _WIDEST:
        return sample, 1
    # Where runs have two lengths, only the longer stride never meets a pixel twice.
    return sample[:, :: ceil(down - 0.1), :: ceil(across - 0.1)], spacing


def _period(sample: Sample) -> float:
    """The mean length of the runs of equal values along rows, if they are regular, and otherwise 1.

    Reprojection leaves runs of two neighbouring lengths, and a few shorter ones where the lattice shears. Runs that
    come of coarse grey levels or of flat ground have every length.
    """
    count, height, width = sample.shape
    windows, rows = np.divmod(np.arange(0, count * height, count * height // _LINES | 1), height)
    lines = sample[windows, rows]
    steps = np.abs(np.diff(lines))
    if np.count_nonzero(steps == 0) < np.count_nonzero(steps > 0) / 2:
        return 1.0
    changes = np.flatnonzero(steps != 0)
    is_between_values = steps.ravel()[changes] > 0
    is_whole = is_between_values[1:] & is_between_values[:-1] & (np.diff(changes // (width - 1 or 1)) == 0)
    runs = np.diff(changes)[is_whole]
    if len(runs) < _LEAST_RUNS or len(np.unique(lines[np.isfinite(lines)])) < _LEAST_LEVELS:
        return 1.0
    shortest = np.sort(runs)[len(runs) // 8]
    regular = runs[(runs >= shortest) & (runs <= shortest + 1)]
    return float(regular.mean()) if shortest > 1 and len(regular) > len(runs) / 2 else 1.0
