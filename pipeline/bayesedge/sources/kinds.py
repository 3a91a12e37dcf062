"""Tells what kind of source the user has named, and lists what it holds."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayesedge.redaction import redact
from bayesedge.settings import Settings
from bayesedge.settings.sensors import catalogued
from bayesedge.sources.access import Access, file_name, located, retried
from bayesedge.sources.arrays import ArrayRaster, from_numpy
from bayesedge.sources.datasets import variable_layers
from bayesedge.sources.files import FileRaster
from bayesedge.sources.naming import name_in_file
from bayesedge.sources.offer import MAX_BANDS, Layer, Offer
from bayesedge.sources.opened import CHOSEN, FILES, PRODUCT, SOURCE
from bayesedge.sources.products import is_product, product_folder, product_offer
from bayesedge.sources.stac import is_item, item_offer
from bayesedge.sources.stores import Store
from bayesedge_core.errors import SceneError, SettingsError


def offer_of(source: Any, settings: Settings, access: Access) -> Offer:
    if isinstance(source, xr.DataArray):
        return _of_array(source)
    if isinstance(source, xr.Dataset):
        return _of_dataset(source)
    if isinstance(source, str | os.PathLike):
        return _of_location(product_folder(located(source)), settings, access)
    if hasattr(source, "ndim"):
        return _of_array(from_numpy(source))
    if is_item(source):
        return item_offer(source, settings, access)
    paths = list(source.values() if isinstance(source, Mapping) else source if isinstance(source, Sequence) else ())
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise SettingsError(
            f"A scene cannot be made of this {type(source).__name__}. Give a path, a URL, a list of band files, "
            "a STAC Item, or an xarray or NumPy object."
        )
    names = list(map(str, source)) if isinstance(source, Mapping) else None
    if len(paths) == 1 and not names:
        return offer_of(paths[0], settings, access)
    return _of_band_files([located(path) for path in paths], names, settings, access)


def named_by_file(offer: Offer, sensors: Sequence[Settings]) -> Offer:
    """A file's only band takes the name that the file's own name shows."""
    if len(offer.layers) != 1 or not offer.product or offer.kind == "product":
        return offer
    layer, name = offer.layers[0], name_in_file(offer.product, sensors)
    if name is None or layer.name not in ("1", "Band 1"):
        return offer
    return replace(offer, layers=[replace(layer, name=name, aliases=("1",))])


def _of_array(array: xr.DataArray) -> Offer:
    return _of_xarray(array, ArrayRaster(array).layers, "opened" if CHOSEN in array.attrs else "image")


def _of_xarray(holder: xr.DataArray | xr.Dataset, layers: list[Layer], kind: Any) -> Offer:
    is_opened = PRODUCT in holder.attrs
    source = holder.attrs.get(SOURCE) if is_opened else holder.encoding.get(SOURCE)
    product = str(holder.attrs[PRODUCT] if is_opened else file_name(source or "").stem)
    files = [*np.ravel(holder.attrs.get(FILES, ()) if is_opened else ()).tolist(), holder.encoding.get(SOURCE)]
    return Offer(layers, kind, source and redact(source), product, locations=tuple(filter(None, files)))


def _of_dataset(dataset: xr.Dataset) -> Offer:
    layers = variable_layers(dataset, lambda array: ArrayRaster(array, f"The variable {array.name}", dataset))
    if not layers:
        raise SettingsError("The Dataset has no variable with rows and columns.")
    return _of_xarray(dataset, layers, "dataset" if layers[0].index is None else "image")


def _of_location(location: str, settings: Settings, access: Access) -> Offer:
    label, name = redact(location), file_name(location)
    if name.suffix.lower() in (".json", ".geojson"):
        return item_offer(location, settings, access)
    store = retried(lambda _: Store.at(location, access), location)
    if store is None and is_product(location) and (offer := product_offer(location, settings, access)):
        return offer
    raster = FileRaster(location, access)
    if store is None and raster.driver == "netCDF" and name.suffix and ":" not in name.name:
        store = Store(location, access, "netcdf")
    if store and (layers := store.layers()):
        return Offer(layers, "container" if layers[0].index is None else "image", label, name.stem)
    if store and store.kind != "netcdf":
        raise SceneError(f"{label} has no variable with rows and columns. If they are in a group, name its folder.")
    if not raster.parts:
        return Offer(raster.layers, "image", label, name.stem)
    layers = [
        Layer(part.rpartition(":")[2].strip('"/'), FileRaster(part, access), None, (str(number),))
        for number, part in enumerate(raster.parts, 1)
    ]
    return Offer(layers, "container", label, name.stem, locations=(location,))


def _of_band_files(locations: list[str], names: list[str] | None, settings: Settings, access: Access) -> Offer:
    if len(locations) > MAX_BANDS:
        raise SettingsError(f"{len(locations):,} band files are past the limit of {MAX_BANDS:,}.")
    stems = [file_name(location).stem for location in locations]
    numbers = [str(number) for number in range(1, len(locations) + 1)]
    shown = [name_in_file(stem, [settings, *catalogued()]) or stem for stem in stems]
    names = names or next(each for each in (shown, stems, numbers) if len(set(each)) == len(each))
    layers = [
        Layer(name, _only_raster(location, access), None, (number,))
        for name, number, location in zip(names, numbers, locations, strict=True)
    ]
    return Offer(layers, "chosen", ", ".join(map(redact, locations)), stems[0])


def _only_raster(location: str, access: Access) -> Any:
    """A band's file as a raster. In NetCDF or Zarr that is the one variable that holds no flags."""
    store = Store.at(location, access)
    if store is None:
        return FileRaster(location, access)
    layers = [layer for layer in store.layers() if not layer.is_spare]
    if len({layer.raster for layer in layers}) != 1:
        names = ", ".join(layer.name for layer in layers)
        raise SettingsError(f'{redact(location)} must hold one raster, not [{names}]. Name one as NETCDF:"FILE":NAME.')
    return layers[0].raster
