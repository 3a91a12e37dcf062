"""Tells what kind of source the user has named, and lists what it holds."""

import os
from typing import Any

import xarray as xr

from bayesedge.redaction import redact
from bayesedge.settings import Settings
from bayesedge.sources.access import Access, file_name, located
from bayesedge.sources.arrays import ArrayRaster, from_numpy
from bayesedge.sources.files import FileRaster
from bayesedge.sources.offer import Offer
from bayesedge.sources.opened import CHOSEN, PRODUCT, SOURCE
from bayesedge_core.errors import SettingsError


def offer_of(source: Any, settings: Settings, access: Access, *, in_colour: bool = True) -> Offer:
    if isinstance(source, xr.DataArray):
        return _of_array(source)
    if isinstance(source, str | os.PathLike):
        return _of_location(located(source), settings, access)
    if hasattr(source, "ndim"):
        return _of_array(from_numpy(source))
    raise SettingsError(f"A scene cannot be made of {type(source).__name__}.")


def _of_array(array: xr.DataArray) -> Offer:
    source = array.encoding.get(SOURCE) or (array.attrs.get(SOURCE) if PRODUCT in array.attrs else None)
    product = str(array.attrs.get(PRODUCT) or (file_name(source).stem if source else ""))
    kind: Any = "opened" if CHOSEN in array.attrs else "image"
    return Offer(ArrayRaster(array).layers, kind, source and redact(source), product)


def _of_location(location: str, settings: Settings, access: Access) -> Offer:
    return Offer(FileRaster(location, access).layers, "image", redact(location), file_name(location).stem)
