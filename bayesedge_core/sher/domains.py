"""From settings and a band's model to grey levels and tables: one domain, or several joined by Eq. 5."""

from dataclasses import dataclass, replace
from functools import reduce
from math import ceil, log, sqrt
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bayesedge_core.errors import SettingsError
from bayesedge_core.model import BandModel
from bayesedge_core.sher import noise
from bayesedge_core.sher.gaussian import COARSE_SIGMA, gaussian_scorer
from bayesedge_core.sher.limits import MAX_MATRIX_LEVELS
from bayesedge_core.sher.monotonic import gradient_applies
from bayesedge_core.sher.scores import EDGE, NO_EDGE, Plane, Scorer, Scores
from bayesedge_core.sher.structured import StructuredDomain

_STEPS = 255  # Between the 256 levels of the paper's pictures.
_STEPS_PER_SIGMA = 2  # With levels this fine, it does not show where between them a value falls.
_MOST_REFINEMENT = 1 << 14  # float32 tells no finer levels apart.
_TAIL = 0.001  # The share of the sample at each end that may lie outside an estimated range.
_RANGE_MARGIN = 6  # In σ. Keeps the scene's values clear of the ends, which are not real limits of its sensor.
_FURTHEST = 1e5  # In σ. Undeclared fill such as -3.4e38 must not leave float32 too coarse for the real values.
_UNSEEN = 0.01  # The share of a recovered distribution that is spread evenly, for the levels that the sample missed.
_MOST_REPEATS = 3


class DomainSettings(Protocol):
    """One entry of the `mixture` setting."""

    @property
    def detector(self) -> str | None: ...
    @property
    def weight(self) -> float: ...
    @property
    def noise_variance(self) -> float | None: ...
    @property
    def noise_structure(self) -> ArrayLike | None: ...
    @property
    def replacement(self) -> float | None: ...


@dataclass(frozen=True)
class Domain:
    """A kind of edge and a kind of noise. With neither a variance nor a structure, the noise is the band's."""

    detector: str
    weight: float
    variance: float | None
    structure: NDArray[np.float64] | None
    replacement: float

    @classmethod
    def checked(
        cls, detector: str, weight: float, variance: float | None, structure: ArrayLike | None, replacement: float
    ) -> "Domain":
        if structure is not None and variance is not None:
            raise SettingsError("A domain of the mixture takes noise_variance or noise_structure, not both.")
        return cls(
            detector, weight, variance, None if structure is None else noise.as_structure(structure), replacement
        )

    @classmethod
    def of(cls, given: DomainSettings, detector: str, replacement: float) -> "Domain":
        """The domain that an entry describes, with the detector's own settings for what it leaves out."""
        share = replacement if given.replacement is None else given.replacement
        return cls.checked(given.detector or detector, given.weight, given.noise_variance, given.noise_structure, share)

    @property
    def follows_band(self) -> bool:
        return self.structure is None and self.variance is None

    @property
    def gaussian(self) -> bool:
        return self.structure is None and not self.replacement

    def sigma(self, band: BandModel) -> float:
        return sqrt(band.noise_variance if self.variance is None else self.variance)

    def matrix(self, levels: int, sigma: float) -> NDArray[np.float64]:
        structure = self.structure
        if structure is None:
            # With less noise, the rounding of a value that lies between two levels would count as an edge.
            structure = noise.gaussian_noise(levels, max(sigma, COARSE_SIGMA))
        return noise.with_replacement(structure, self.replacement)


@dataclass(frozen=True)
class GreyScale:
    levels: int
    first: float
    step: float


@dataclass(frozen=True)
class BandTable:
    grey: GreyScale
    scorers: tuple[Scorer, ...]
    log_weights: tuple[float, ...]
    applies: NDArray[np.bool_] | None = None
    """Whether the gradient applies, for pairs of values at even steps across the range."""

    def score(self, values: Plane) -> Scores:
        """Eq. 5: under each hypothesis, the likelihood is the weighted mean of the domains' likelihoods."""
        if len(self.scorers) == 1:
            return self.scorers[0](values)
        parts = (scorer(values) + weight for scorer, weight in zip(self.scorers, self.log_weights, strict=True))
        with np.errstate(invalid="ignore"):
            return reduce(np.logaddexp, parts)


@dataclass(frozen=True)
class Mixture:
    """Domains on one scale of grey levels."""

    domains: tuple[Domain, ...]
    levels: int | None
    histogram: bool
    pixels: int

    def __post_init__(self) -> None:
        if (levels := self._given_levels(None)) and (self.histogram or not self._gaussian):
            noise.check_matrix_levels(levels)

    @property
    def _gaussian(self) -> bool:
        return all(domain.gaussian for domain in self.domains)

    def _sigmas(self, band: BandModel) -> list[float]:
        return [domain.sigma(band) for domain in self.domains if domain.structure is None]

    def _given_levels(self, weights: tuple[float, ...] | None) -> int | None:
        """The number of levels on which all the settings that imply one agree."""
        claims = {len(domain.structure): "noise_structure" for domain in self.domains if domain.structure is not None}
        if weights is not None:
            noise.check_matrix_levels(len(weights))
            claims[len(weights)] = "level_weights"
        if self.levels is not None:
            claims[self.levels] = "levels"
        if len(claims) > 1:
            found = " and ".join(f"{name} gives {count}" for count, name in claims.items())
            raise SettingsError(f"The number of grey levels must be the same everywhere, but {found}.")
        return next(iter(claims), None)

    def grey_scale(self, band: BandModel) -> GreyScale:
        """The levels as given. Otherwise 256, each divided further if the noise is finer than they are."""
        assert band.value_range is not None
        first, last = band.value_range
        levels = self._given_levels(band.level_weights)
        if levels is None and (self.histogram or not self._gaussian):
            levels = _STEPS + 1
        elif levels is None:
            wanted = _STEPS_PER_SIGMA * (last - first) / _STEPS / min(self._sigmas(band))
            levels = _STEPS * ceil(min(wanted, _MOST_REFINEMENT)) + 1
        return GreyScale(levels, first, (last - first) / (levels - 1))

    def check_range_is_free(self) -> None:
        """A structure was made for certain values, so the range of its levels cannot be left to the fit."""
        if any(domain.structure is not None for domain in self.domains):
            raise SettingsError(
                "noise_structure needs value_range for every band: the values of its first and last grey level, "
                "such as [0, 255]."
            )

    def estimate_range(self, values: NDArray[np.float64], band: BandModel, least_span: float) -> tuple[float, float]:
        sigma = max(self._sigmas(band))
        low, high = np.quantile(values, [_TAIL, 1 - _TAIL]) if values.size else (0.0, 0.0)
        if high - low > _FURTHEST * sigma and (inner := values[(values > low) & (values < high)]).size:
            middle = np.median(inner)
            low, high = max(low, middle - _FURTHEST * sigma), min(high, middle + _FURTHEST * sigma)
        margin = max(_RANGE_MARGIN * sigma, (least_span * sigma - (high - low)) / 2, np.spacing(abs(high)))
        return float(low - margin), float(high + margin)

    def estimate_weights(self, values: NDArray[np.float64], band: BandModel) -> tuple[float, ...]:
        grey = self.grey_scale(band)
        observed = np.rint(np.clip((values - grey.first) / grey.step, 0, grey.levels - 1)).astype(np.intp)
        histogram = np.bincount(observed, minlength=grey.levels) if observed.size else np.ones(grey.levels)
        matrices = [domain.matrix(grey.levels, domain.sigma(band) / grey.step) for domain in self.domains]
        structure = np.average(matrices, axis=0, weights=[domain.weight for domain in self.domains])
        recovered = noise.recover_levels(histogram, structure)
        return tuple(((1 - _UNSEEN) * recovered + _UNSEEN / grey.levels).tolist())

    def table(self, band: BandModel, with_applies: bool) -> BandTable:
        grey = self.grey_scale(band)
        total = sum(domain.weight for domain in self.domains)
        table = BandTable(
            grey,
            tuple(self._scorer(domain, band, grey) for domain in self.domains),
            tuple(log(domain.weight / total) for domain in self.domains),
        )
        return replace(table, applies=_applies(table)) if with_applies else table

    def _scorer(self, domain: Domain, band: BandModel, grey: GreyScale) -> Scorer:
        # A repeated pixel enters a 3x3 window several times with the same noise. Counting each as new evidence would
        # draw the lattice of the repeats, so the evidence is thinned. The two pixels of a pair enter once each.
        repeats = min(band.spacing, _MOST_REPEATS) if self.pixels > 2 else 1
        sigma = domain.sigma(band) * sqrt(repeats) / grey.step
        if domain.gaussian:
            return gaussian_scorer(domain.detector, grey.levels, sigma, band.level_weights)
        weights = noise.as_distribution(band.level_weights, grey.levels)
        scorer: Scorer = getattr(StructuredDomain(domain.matrix(grey.levels, sigma), weights), domain.detector)
        return scorer


def _applies(table: BandTable) -> NDArray[np.bool_]:
    """Score an image in which every pair of values stands side by side."""
    count = min(table.grey.levels, MAX_MATRIX_LEVELS)
    values = np.linspace(0, table.grey.levels - 1, count)
    image = np.zeros((count + 1, 2 * count), np.float32)
    image[:-1, ::2], image[:-1, 1::2] = values[:, None], values
    pairs = table.score(image)[0, :, :, ::2]
    return gradient_applies(pairs[EDGE] - pairs[NO_EDGE])
