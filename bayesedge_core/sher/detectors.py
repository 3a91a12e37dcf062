"""The three detectors, as the pipeline sees them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import log
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bayesedge_core import labels
from bayesedge_core.detector import Block, Detector, Layers
from bayesedge_core.errors import SettingsError
from bayesedge_core.model import BandModel
from bayesedge_core.sher.domains import BandTable, Domain, DomainSettings, Mixture
from bayesedge_core.sher.layers import LIKELIHOODS, ExtraLayers
from bayesedge_core.sher.scores import EDGE, NO_EDGE, apply_prior, keep_strongest
from bayesedge_core.sher.texture import variance_within_regions


@dataclass(frozen=True, kw_only=True)
class _FeatureDetector(Detector[tuple[BandTable, ...]]):
    """Bayes' law on the likelihoods of a window. Of several layers or tests, the likeliest edge decides."""

    prior: float | None = 0.1
    """None when the blocks carry it."""
    levels: int | None = None
    value_range: Any = field(default=None, compare=False)
    """Only whether it is given matters here: each band's model carries its own."""
    grey_levels: str = "uniform"
    replacement: float = 0.0
    noise_structure: ArrayLike | None = None
    mixture: Sequence[DomainSettings] = ()

    name: ClassVar[str]
    partners: ClassVar[tuple[str, ...]]
    """The detectors that observe the same window, and so can share a mixture."""
    kinds: ClassVar[tuple[int, ...]]
    """The label of each test."""
    pixels: ClassVar[int]
    """How many pixels one test observes."""
    least_span: ClassVar[float]
    """The narrowest range to estimate, in σ. In a narrower one, pure noise looks too much like a change of level."""
    offered: ClassVar[tuple[str, ...]] = LIKELIHOODS

    def __post_init__(self) -> None:
        for layer in self.layers:
            if layer not in self.offered:
                raise SettingsError(f"{self.name} has no layer {layer!r}. Its layers are {', '.join(self.offered)}.")
        if self.noise_structure is not None and self.mixture:
            raise SettingsError("With a mixture, give noise_structure inside the domains that have it.")
        for domain in self._mixture.domains:
            if domain.detector not in self.partners:
                raise SettingsError(
                    f"A mixture for {self.name} cannot hold {domain.detector}, which observes other pixels. "
                    f"Use {' or '.join(self.partners)}."
                )
        if self.value_range is None:
            self._mixture.check_range_is_free()

    @cached_property
    def _mixture(self) -> Mixture:
        domains = tuple(Domain.of(part, self.name, self.replacement) for part in self.mixture) or (
            Domain.checked(self.name, 1.0, None, self.noise_structure, self.replacement),
        )
        return Mixture(domains, self.levels, self.grey_levels == "histogram", self.pixels)

    @property
    def extra_layers(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.layers))

    @property
    def needs(self) -> frozenset[str]:
        wanted = {
            "value_range": True,
            "noise_variance": any(domain.follows_band for domain in self._mixture.domains),
            "level_weights": self._mixture.histogram,
        }
        return frozenset(name for name, needed in wanted.items() if needed)

    def noise(self, sample: NDArray[np.float64], band: BandModel) -> float:
        """Section 2.1: noise is all that the domain of flat regions leaves out, so it takes in the typical texture."""
        return float(np.fmax(band.noise_variance, variance_within_regions(sample[:, :: band.spacing, :: band.spacing])))

    def fit(self, sample: NDArray[np.float64], band: BandModel) -> BandModel:
        values = sample[np.isfinite(sample)]
        if band.value_range is None:
            self._mixture.check_range_is_free()
            band = replace(band, value_range=self._mixture.estimate_range(values, band, self.least_span))
        if self._mixture.histogram and band.level_weights is None:
            band = replace(band, level_weights=self._mixture.estimate_weights(values, band))
        return band

    def units(self, band: BandModel) -> tuple[float, float]:
        grey = self._mixture.grey_scale(band)
        return grey.first, grey.step

    def table(self, bands: Sequence[BandModel]) -> tuple[BandTable, ...]:
        return tuple(self._mixture.table(band, "gradient_applies" in self.layers) for band in bands)

    def decide(self, table: tuple[BandTable, ...], block: Block, out: Layers) -> None:
        best, label = out["probability"].reshape(-1), out["label"].reshape(-1)
        extras = ExtraLayers(out["label"].shape, self.pixels) if self.layers else None
        first = True
        for values, band in zip(block.values, block.bands, strict=True):
            scores = table[band].score(values)
            for kind, test in zip(self.kinds, scores.reshape(len(scores), 2, -1), strict=True):
                keep_strongest(test[EDGE], test[NO_EDGE], kind, first, best, label)
                first = False
            if extras:
                extras.consider(table[band], values, scores)
        prior = block.prior if self.prior is None else self.prior
        assert prior is not None
        if isinstance(prior, np.ndarray):
            with np.errstate(divide="ignore", invalid="ignore"):
                best += np.log(prior / (1 - prior)).reshape(-1)
            log_odds = 0.0
        else:
            log_odds = log(prior / (1 - prior))
        apply_prior(np.float32(log_odds), np.float32(self.threshold), best, label)
        if extras:
            extras.write(prior, self.extra_layers, out)


@dataclass(frozen=True, kw_only=True)
class Interior(_FeatureDetector):
    """Section 4.1: a 3x3 window shows one grey level, or else nine unrelated ones."""

    name = "interior"
    partners = ("interior", "boundary")
    kinds = (labels.UNDIRECTED,)
    pixels = 9
    least_span = 24.0
    halo = (1, 1)
    offset = 0.0


@dataclass(frozen=True, kw_only=True)
class Boundary(Interior):
    """Section 4.1's bimodal model: a 3x3 window shows one grey level, or else each pixel shows either of two."""

    name = "boundary"
    least_span = 32.0


@dataclass(frozen=True, kw_only=True)
class Gradient(_FeatureDetector):
    """Section 6.1: a pixel and its neighbour to the east, or to the south, show one grey level or two."""

    name = "gradient"
    partners = ("gradient",)
    kinds = (labels.VERTICAL, labels.HORIZONTAL)
    pixels = 2
    least_span = 64.0
    offered = (*LIKELIHOODS, "gradient_applies")
    halo = (0, 1)
    offset = 0.5
