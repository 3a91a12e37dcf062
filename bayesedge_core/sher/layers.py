"""The extra layers, each taken from the band and the test that decided the pixel."""

from collections.abc import Sequence
from math import log

import numpy as np

from bayesedge_core.detector import Layers
from bayesedge_core.sher.domains import BandTable
from bayesedge_core.sher.scores import Plane, Scores

LIKELIHOODS = ("log_likelihood_edge", "log_likelihood_no_edge", "log_evidence")


class ExtraLayers:
    def __init__(self, shape: tuple[int, ...], pixels: int) -> None:
        self._pixels = pixels
        self._ratio, self._edge, self._no_edge, self._applies = np.full((4, *shape), np.nan, np.float32)

    def consider(self, table: BandTable, values: Plane, scores: Scores) -> None:
        # Per unit of the band's values, so that results with different grey levels can be compared.
        per_unit = np.float32(-self._pixels * log(table.grey.step))
        for down, (edge, no_edge) in enumerate(scores):
            with np.errstate(invalid="ignore"):
                ratio = edge - no_edge
            # A tie goes to the likelier window, so that the order of the layers does not matter.
            tie = (ratio == self._ratio) & (no_edge + per_unit > self._no_edge)
            wins = (ratio > self._ratio) | np.isnan(self._ratio) | tie
            np.copyto(self._ratio, ratio, where=wins)
            np.copyto(self._edge, edge + per_unit, where=wins)
            np.copyto(self._no_edge, no_edge + per_unit, where=wins)
            if table.applies is not None:
                last = len(table.applies) - 1
                place = np.rint(np.nan_to_num(values).clip(0, table.grey.levels - 1) * (last / (table.grey.levels - 1)))
                index = place.astype(np.intp)
                neighbour = index[1:, :-1] if down else index[:-1, 1:]
                np.copyto(self._applies, table.applies[index[:-1, :-1], neighbour], where=wins)

    def write(self, prior: float | Plane, names: Sequence[str], out: Layers) -> None:
        with np.errstate(divide="ignore", invalid="ignore"):
            evidence = np.logaddexp(self._edge + np.log(prior), self._no_edge + np.log(1 - prior))
        layers = dict(zip(LIKELIHOODS, (self._edge, self._no_edge, evidence), strict=True))
        layers["gradient_applies"] = self._applies
        for name in names:
            out[name][...] = np.where(np.isnan(out["probability"]), np.nan, layers[name])
