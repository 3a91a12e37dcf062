"""The stages of the estimate."""

import sys
from collections.abc import Mapping
from dataclasses import fields, replace
from math import sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesedge_core.estimate.delta import default_delta
from bayesedge_core.estimate.fields import Evidence, split
from bayesedge_core.estimate.levels import Grain, Levels
from bayesedge_core.estimate.spacing import own_pixels
from bayesedge_core.estimate.tiles import Tiles, measure
from bayesedge_core.model import BandModel

_FIELDS = frozenset(field.name for field in fields(BandModel))
_VARIANCES = ("signal_variance", "noise_variance")
_CORRELATIONS = ("signal_rho", "noise_rho")
_FROM_TILES = frozenset({*_VARIANCES, *_CORRELATIONS, "delta"})
_MANY_FLAT = 0.1  # Fewer windows without contrast show that grey levels are fine.
_FLAT_UNIT = 1e-6  # of the level of a flat sample: whatever differs from it elsewhere in the scene is an edge


def estimate(sample: NDArray[np.float64], given: Mapping[str, Any], needs: frozenset[str]) -> BandModel:
    """A model with all that is given, and with estimates of the rest of `needs`.

    `sample` is (window, row, column), with NaN for gaps. Beside fields of the model, `given` may hold `snr`, and
    `noise_floor`, the least variance that the noise is estimated to have.
    """
    known = {name: value for name, value in given.items() if name in _FIELDS}
    if "snr" in given and "signal_variance" in given:
        known.setdefault("noise_variance", _representable(given["signal_variance"] / given["snr"]))
    wanted = needs - known.keys()
    with np.errstate(all="ignore"):  # Gaps, flat tiles and wild values each have their meaning in what follows.
        if sample.size:
            sample, known["spacing"] = own_pixels(sample, given.get("spacing"))
        if wanted & {"mean", *_FROM_TILES}:
            levels = Levels.of(sample)
            known.setdefault("mean", levels.mean)
            if wanted & _FROM_TILES:
                known = _fitted(sample, levels, {**given, **known}, "delta" in wanted) | known
    return BandModel(**known)


def _fitted(sample: NDArray[np.float64], levels: Levels, given: dict[str, Any], wants_delta: bool) -> dict[str, Any]:
    """It works in the sample's own unit, so that no magnitude overflows."""
    tiles = _varied_tiles(sample, levels)
    stated = sqrt(max(given.get(name, 0.0) for name in (*_VARIANCES, "noise_floor")))
    unit = levels.unit or stated or _FLAT_UNIT * (abs(levels.mean) or 1.0)
    evidence = Evidence.of(tiles, levels) if tiles else Evidence()
    grain = Grain.of(sample, unit, tiles.flat_share) if tiles and tiles.flat_share > _MANY_FLAT else Grain()
    if grain.finest_step:
        evidence = replace(evidence, noise=0.0, noise_in_d=0.0, noise_steps=None)
    scaled = given | {
        name: _moderate(given[name] / unit / unit) for name in (*_VARIANCES, "noise_floor") if name in given
    }
    least = (grain.finest_step / 200) ** 2 or 1e-4 * (tiles.typical_energy if tiles else 0)
    scaled["noise_floor"] = _moderate(max(scaled.get("noise_floor", 0.0), least))
    band = replace(split(evidence, scaled), spacing=given.get("spacing", 1))
    found = {name: _representable(getattr(band, name) * unit * unit) for name in _VARIANCES}
    if wants_delta:
        found["delta"] = _representable(default_delta(band, tiles, evidence, grain) * unit)
    return found | {name: getattr(band, name) for name in _CORRELATIONS}


def _varied_tiles(sample: NDArray[np.float64], levels: Levels) -> Tiles | None:
    """None if no whole 2x2 window lies in a tile that varies."""
    if not levels.unit or min(sample.shape[1:]) < 2:
        return None
    tiles = measure(sample, levels.unit)
    return tiles if len(tiles.live) else None


def _moderate(variance: float) -> float:
    return min(max(variance, 1e-30), 1e30)


def _representable(value: float) -> float:
    return float(min(max(value, sys.float_info.min), sys.float_info.max))
