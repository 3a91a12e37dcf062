"""What the sample's values say, apart from their arrangement: mean, variance and the size of a grey level."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Sample = NDArray[np.float64]

_GLANCE = 4096  # pixels that are enough to find a scale
_WILD = 1000  # in widths of the range that holds nine values in ten
_MANY_LEVELS = 12
_LEAST_FLICKERS = 8
_GRAIN_PIXELS = 2**17


def median(values: NDArray[np.floating]) -> float:
    """The upper of the middle values, at a fraction of `np.median`'s overhead."""
    return float(np.sort(values)[len(values) // 2])


@dataclass(frozen=True)
class Levels:
    mean: float
    unit: float
    """A length in proportion to the scene's variation. It is 0 if there is none."""
    variance: float
    """In squared units."""
    count: int

    @classmethod
    def of(cls, sample: Sample) -> "Levels":
        """Wild values, such as an undeclared fill of -3e38, are left out."""
        glance = sample.ravel()[:: sample.size // _GLANCE | 1]
        distinct = np.unique(glance[np.isfinite(glance)])
        is_rich = len(distinct) >= 20
        if not is_rich:
            distinct = np.unique(sample[np.isfinite(sample)])
        if len(distinct) < 2:
            return cls(float(distinct.sum()), 0.0, 0.0, 0)
        low, centre, high = (float(distinct[len(distinct) * part // 20]) for part in (1, 10, 19))
        unit = max(high / 2 - low / 2, 1e-300)
        count, total, squares = 0, 0.0, 0.0
        for window in sample:
            values = (window - centre).ravel()
            values *= 1 / unit
            if not max(values.max(), -values.min()) < 2 * _WILD:
                values = values[np.abs(values) < 2 * _WILD]
            count, total, squares = (
                count + len(values),
                total + values.sum(),
                squares + np.einsum("i,i", values, values),
            )
        shift = float(total / count)
        return cls(centre + shift * unit, unit, max(float(squares / count) - shift**2, 0.0), count)


@dataclass(frozen=True)
class Grain:
    """The steps between neighbours, in a scene where many neighbours are equal."""

    level: float = 0.0
    """The size of a grey level, if most steps are of just one."""
    has_contours: bool = False
    """Whether there are so many such levels that a step of one is a contour of a slope, and no boundary."""
    finest_step: float = 0.0
    """If the scene is made of flat regions with no noise, the least step that matters, and otherwise 0."""

    @classmethod
    def of(cls, sample: Sample, unit: float, flat_share: float) -> "Grain":
        """`flat_share` is the share of windows without contrast in a typical tile that has some."""
        steps, values = _steps(sample, unit)
        if not len(steps):
            return cls()
        step = float(steps.min())
        if np.count_nonzero(steps < 1.25 * step) > len(steps) / 2:
            if len(np.unique(values[np.isfinite(values)])) >= _MANY_LEVELS:
                return cls(step, has_contours=True)
            if _flickers(values) >= max(_LEAST_FLICKERS, len(steps) / 200):
                return cls(step)
        return cls(finest_step=max(step, median(steps) / 50) if flat_share >= 0.5 else 0.0)


def _steps(sample: Sample, unit: float) -> tuple[Sample, Sample]:
    """The steps other than zero in a few windows that have some, and those windows."""
    varied = np.flatnonzero(np.fmax.reduce(sample, axis=(1, 2)) > np.fmin.reduce(sample, axis=(1, 2)))
    values = sample[varied[:: len(varied) * sample[0].size // _GRAIN_PIXELS + 1]]
    steps = np.abs(np.concatenate([np.diff(values, axis=axis).ravel() for axis in (1, 2)]))
    return steps[steps > 0] / unit, values


def _flickers(values: Sample) -> int:
    """How many pixels stand alone among equal neighbours."""
    corner = values[:, :-2, :-2]
    is_alone = np.abs(values[:, 1:-1, 1:-1] - corner) > 0
    height, width = corner.shape[1:]
    for row, col in ((0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1), (2, 2)):
        is_alone &= values[:, row : row + height, col : col + width] == corner
    return int(np.count_nonzero(is_alone))
