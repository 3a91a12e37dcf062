"""Weighs what the settings, the source and the sensor each say of a band's stored numbers."""

from collections.abc import Sequence
from dataclasses import replace
from math import isnan
from typing import Any

import numpy as np

from bayesedge.scene import Band
from bayesedge.settings import Settings
from bayesedge.settings.source import NONE, Calibration, KnownBand
from bayesedge.sources.choice import listing
from bayesedge.sources.naming import matches, share_name
from bayesedge.sources.offer import Layer
from bayesedge_core.blocks import Storage
from bayesedge_core.errors import SettingsError

_MANY_LEVELS = 512
_FINE_SCALE = 0.01


def weigh(layer: Layer, dtype: np.dtype[Any], settings: Settings, known: KnownBand | None, product: str) -> Band:
    """The user's word comes first, then the source's, then a shipped sensor's."""
    declared = layer.declared
    nodata, is_settled = _nodata(layer, dtype, settings)
    given = {key: _of_band(getattr(settings, key), layer) for key in ("scale", "offset")}
    terms = {key: value for key, value in given.items() if value is not None}
    direct = {key: value for key, value in terms.items() if key in settings.direct}
    own = {key: value for key, value in terms.items() if key not in settings.shipped}
    physical = replace(Storage(nodata=nodata, radiometry=settings.radiometry), **direct)
    stated = replace(physical, **{"scale": declared.scale, "offset": declared.offset, **own})
    counts = stated
    # Eight bits, as in a true-colour picture, cannot be the counts of a sensor that has thousands of levels.
    if not declared.has_scale and (dtype.itemsize > 1 or not _has_many_levels(settings.scale, settings)):
        calibration = _calibration(settings, known, product)
        counts = replace(stated, **{**terms, **(calibration.model_dump() if calibration else {}), **own})

    colour = known.common_name if known and known.products else None
    is_16_bit = bool({dtype.name, declared.file_dtype} & {"int16", "uint16"})
    band = Band(layer.name, counts, layer.aliases, is_settled, colour=colour, is_16_bit=is_16_bit)
    if declared.is_decoded:
        return replace(band, storage=physical, units="physical")
    if dtype.kind in "iu" and "scale" not in direct:
        return replace(band, units="counts" if counts.scale == 1 else "physical")
    if dtype.kind in "iu" or counts == physical:
        return band
    # Arithmetic in xarray keeps attributes, so those of floats may tell of a scale that the user has applied since.
    may_be_stale = not layer.raster.locations and _has_many_levels(declared.scale, settings)
    is_in_doubt = not layer.raster.locations and abs(declared.scale) <= _FINE_SCALE and "scale" not in own
    if is_in_doubt and settings.physical_range is None:
        return replace(band, storage=physical, counts=stated)
    if "scale" in direct or settings.physical_range is None or (declared.has_scale and not may_be_stale):
        return replace(band, storage=stated)
    return replace(band, storage=physical, counts=counts, physical_range=settings.physical_range)


def check_band_names(settings: Settings, offered: Sequence[Layer], chosen: Sequence[Layer]) -> None:
    """A band that is named directly and is not there is a slip, which would leave the right one unscaled."""
    names = [name for layer in (*offered, *chosen) for name in layer.names]
    for key in sorted(settings.direct & {"scale", "offset", "nodata"}):
        by_band = getattr(settings, key)
        for band in by_band if isinstance(by_band, dict) else ():
            if not share_name([band], names):
                raise SettingsError(f"{key} is given for band {band}, but the scene has {listing(chosen)}.")


def _nodata(layer: Layer, dtype: np.dtype[Any], settings: Settings) -> tuple[float | None, bool]:
    """The number that stands for a gap, and whether anyone has said if there is one."""
    nodata = _of_band(settings.nodata, layer)
    if nodata is None or ("nodata" in settings.shipped and layer.declared.nodata is not None):
        nodata = layer.declared.nodata
    if nodata is None or nodata == NONE or isnan(nodata):
        return None, nodata is not None
    with np.errstate(over="ignore"):
        # As the band holds it, even once it is stacked with wider ones.
        return float(dtype.type(nodata)) if dtype.kind == "f" else nodata, True


def _of_band(setting: Any, layer: Layer) -> Any:
    if not isinstance(setting, dict):
        return setting
    return next((setting[key] for name in layer.names for key in setting if share_name([key], [name])), None)


def _has_many_levels(scale: Any, settings: Settings) -> bool:
    ends = settings.physical_range
    return ends is not None and isinstance(scale, float) and ends[1] - ends[0] > _MANY_LEVELS * abs(scale)


def _calibration(settings: Settings, known: KnownBand | None, product: str) -> Calibration | None:
    by_product = (terms for pattern, terms in settings.calibrations.items() if matches(product, [pattern]))
    return known.calibration if known and known.calibration else next(by_product, None)
