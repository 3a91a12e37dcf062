"""A scene as an ordinary DataArray, which reads back as the same scene however it is sliced."""

from collections.abc import Hashable
from itertools import compress
from math import inf, nan
from typing import Any

import numpy as np
import xarray as xr

from bayesedge.grid import GRID_MAPPING
from bayesedge.redaction import redact
from bayesedge.scene import Array, Band
from bayesedge.sources.arrays import ALIASES, BAND, DECODED, GAPS, MASKED, NODATA, OFFSET, SCALE, SPACING
from bayesedge.sources.assembly import Assembly

SOURCE, FILES, PRODUCT, CHOSEN = "source", "source_files", "product_name", "bands_are_chosen"


def as_data_array(assembly: Assembly) -> xr.DataArray:
    offer, settings, bands = assembly.offer, assembly.settings, assembly.bands
    coords: dict[Hashable, Any] = {**assembly.coords, ALIASES: (BAND, ["|".join(band.aliases) for band in bands])}
    attrs: dict[str, Any] = {PRODUCT: offer.product, **({SOURCE: offer.source} if offer.source else {})}
    if files := assembly.locations:
        attrs[FILES] = tuple(map(redact, files))
    if settings.bands or len(bands) < len(offer.layers) or offer.kind in ("chosen", "opened"):
        attrs[CHOSEN] = 1
    # A scale that the fit has yet to rule on is kept if the source declared it. The sensor's will be found again.
    storage = [
        band.counts if band.counts and layer.declared.has_scale else band.storage
        for band, layer in zip(bands, assembly.layers, strict=True)
    ]
    terms = {
        SCALE: [each.scale for each in storage],
        OFFSET: [each.offset for each in storage],
        NODATA: [_nodata(band) for band in bands],
    }
    # What differs between bands must be a coordinate, to stay with its band.
    for name, values in terms.items():
        if np.unique(values).size > 1:
            coords[name] = (BAND, values)
        elif values[0] != inf:
            attrs[name] = values[0]
    if any(band.spacing for band in bands):
        coords[SPACING] = (BAND, [band.spacing or 0 for band in bands])
    if assembly.gaps is not None:
        coords[GAPS] = _attached(assembly.gaps, assembly)
    if assembly.masked is not None:
        coords[MASKED] = _attached(assembly.masked, assembly)
        if assembly.buffer or settings.mask_buffer is not None:
            coords[MASKED].attrs["buffer"] = assembly.buffer
    scene = xr.DataArray(assembly.values, coords, assembly.dims, attrs=attrs)
    scene.name = None  # xarray would take the Dask array's.
    if GRID_MAPPING in coords:
        scene.encoding["grid_mapping"] = GRID_MAPPING
    if any(layer.declared.is_decoded for layer in assembly.layers):
        scene.attrs[DECODED] = 1
    return scene


def _nodata(band: Band) -> float:
    """NaN says that no number is nodata, and infinity that no one has said."""
    if band.storage.nodata is not None:
        return band.storage.nodata
    return nan if band.nodata_is_settled else inf


def _attached(mask: Array, assembly: Assembly) -> xr.Variable:
    """The mask without the leading axes along which it does not vary."""
    kept = [size > 1 for size in mask.shape[:-2]] + [True, True]
    return xr.Variable(tuple(compress(assembly.dims, kept)), mask[tuple(slice(None) if each else 0 for each in kept)])
