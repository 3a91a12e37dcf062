"""The window detector's settings, table and stages."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np

from bayesedge_core.detector import Block, Detector, Layers
from bayesedge_core.model import BandModel
from bayesedge_core.window import kernels, posterior
from bayesedge_core.window.kernels import Taps, Tests
from bayesedge_core.window.scores import score_curve, score_of


@dataclass(frozen=True, kw_only=True)
class Window(Detector[tuple[Tests, ...]]):
    rule: str = "strongest"
    observe: str = "pixels"
    hypotheses: int = 7

    halo = (0, 1)
    offset = 0.5

    @property
    def needs(self) -> frozenset[str]:
        return frozenset({"mean", "signal_variance", "noise_variance", "signal_rho", "noise_rho", "delta"})

    def units(self, band: BandModel) -> tuple[float, float]:
        return band.mean, sqrt(min(band.signal_variance, band.noise_variance))

    def table(self, bands: Sequence[BandModel]) -> tuple[Tests, ...]:
        return tuple(map(self._tests, bands))

    def _tests(self, band: BandModel) -> Tests:
        h, v, _ = posterior.contrasts(band)
        corner = (posterior.corner_given_means if self.observe == "means" else posterior.corner_given_pixels)(band)
        half = self.units(band)[1] / 2
        gains = [*(gain / corner.spread for gain in corner.gains), h.gain / h.spread, v.gain / v.spread]
        taps = Taps(*np.array([*(half * gain for gain in gains), self.hypotheses == 7], np.float32))
        return Tests(taps, *(score_curve(band.delta / test.spread) for test in (corner, h, v)))

    def decide(self, table: tuple[Tests, ...], block: Block, out: Layers) -> None:
        scores, labels = out["probability"], out["label"]
        kernels.strongest(block.values[0], table[block.bands[0]], scores, labels)
        for values, band in zip(block.values[1:], block.bands[1:], strict=True):
            other_scores, other_labels = np.empty_like(scores), np.empty_like(labels)
            kernels.strongest(values, table[band], other_scores, other_labels)
            kernels.pool(other_scores.ravel(), other_labels.ravel(), scores.ravel(), labels.ravel())
        below, above = np.nextafter(np.float32(self.threshold), np.float32([0, 1]))
        kernels.conclude(scores.ravel(), labels.ravel(), np.float32(score_of(self.threshold)), below, above)
