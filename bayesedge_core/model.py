"""What is known about one band, whether the user gave it or the fit estimated it."""

from dataclasses import dataclass
from math import nan


@dataclass(frozen=True)
class BandModel:
    """Eq. 1 of Mascarenhas and Prado for signal and noise, and the band's part of each detector's settings.

    Each field is the setting of the same name, in physical units (decibels for radar). A field that no one gave and
    the detector does not need may be NaN or None.
    """

    mean: float = nan
    signal_variance: float = nan
    noise_variance: float = nan
    signal_rho: tuple[float, float] = (nan, nan)  # horizontal, vertical
    noise_rho: tuple[float, float] = (nan, nan)
    delta: float = nan
    spacing: int = 1  # how many times each of the band's own pixels is repeated along an axis of the grid
    value_range: tuple[float, float] | None = None  # Sher: the values of the first and the last grey level
    level_weights: tuple[float, ...] | None = None  # Sher: P(true grey level), where it is not uniform
    spread: float | None = None  # context: the typical local variation
