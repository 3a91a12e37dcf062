"""Weighs what the settings, the source and the sensor each say of a band's stored numbers."""

from dataclasses import replace
from math import isnan
from typing import Any

import numpy as np

from bayesedge.scene import Band
from bayesedge.settings import Settings
from bayesedge.settings.source import NONE, Calibration, KnownBand
from bayesedge.sources.naming import matches, share_name
from bayesedge.sources.offer import Layer
from bayesedge_core.blocks import Storage


def weigh(layer: Layer, dtype: np.dtype[Any], settings: Settings, known: KnownBand | None, product: str) -> Band:
    """The user's word comes first, then the source's, then a shipped sensor's."""
    declared = layer.declared
    nodata = _of_band(settings.nodata, layer)
    if nodata is None or ("nodata" in settings.shipped and declared.nodata is not None):
        nodata = declared.nodata
    is_settled = nodata is not None
    if nodata == NONE or (nodata is not None and isnan(nodata)):
        nodata = None
    elif nodata is not None and dtype.kind == "f":
        with np.errstate(over="ignore"):
            nodata = float(dtype.type(nodata))  # As the band holds it, even once stacked with wider ones.

    terms = {
        key: value for key in ("scale", "offset") if (value := _of_band(getattr(settings, key), layer)) is not None
    }
    direct = {key: value for key, value in terms.items() if key in settings.direct}
    own = {key: value for key, value in terms.items() if key not in settings.shipped}
    plain = replace(Storage(declared.scale, declared.offset, nodata, settings.radiometry), **direct)
    counts = replace(plain, **own)
    if not declared.has_scale and _could_hold_counts(dtype, settings):
        calibration = _calibration(settings, known, product)
        counts = replace(plain, **{**terms, **(calibration.model_dump() if calibration else {}), **own})

    band = Band(layer.name, counts, layer.aliases, is_settled)
    if declared.is_decoded:
        return replace(band, storage=plain)
    if dtype.kind in "iu" or declared.has_scale or counts == plain:
        return band
    if "scale" in direct or settings.physical_range is None:
        return replace(band, storage=replace(plain, **own))
    return replace(band, storage=plain, counts=counts, physical_range=settings.physical_range)


def _of_band(setting: Any, layer: Layer) -> Any:
    if not isinstance(setting, dict):
        return setting
    return next((setting[key] for name in layer.names for key in setting if share_name([key], [name])), None)


def _could_hold_counts(dtype: np.dtype[Any], settings: Settings) -> bool:
    """Eight bits, as in a true-colour picture, cannot be the counts of a sensor that has thousands of levels."""
    if dtype.itemsize > 1 or settings.physical_range is None or not isinstance(settings.scale, float):
        return True
    return (settings.physical_range[1] - settings.physical_range[0]) / abs(settings.scale) < 512


def _calibration(settings: Settings, known: KnownBand | None, product: str) -> Calibration | None:
    by_product = (terms for pattern, terms in settings.calibrations.items() if matches(product, [pattern]))
    return known.calibration if known and known.calibration else next(by_product, None)
