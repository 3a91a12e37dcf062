"""The scene's values on a result's grid, for telling what lies on each side of a line."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from bayesedge.grid import Grid
from bayesedge.products.result import Maps
from bayesedge.scene import Scene
from bayesedge_core.blocks import Storage, convert
from bayesedge_core.errors import SettingsError

_DRIFT = 0.05  # Coordinates within this share of a pixel are the same.


def side_values(scene: Scene, maps: Maps) -> dict[str, Any]:
    """Each band's physical values, shaped like the maps and averaged over the dates that were pooled."""
    stored = da.asarray(scene.values).rechunk({-3: -1})
    storage = [replace(band.storage, radiometry="additive") for band in scene.bands]
    physical = stored.map_blocks(_physical, storage, meta=np.empty((), np.float32))
    values = xr.DataArray(physical, scene.coords, scene.dims)
    if scene.missing is not None:
        values = values.copy(data=da.where(scene.missing, np.float32(np.nan), physical))
    label = maps.edges.label
    ours, theirs = Grid.of(label).crs, Grid.of(values).crs
    if ours and theirs and ours != theirs:
        raise SettingsError(f"The scene is in {theirs} and the edges in {ours}. Give the scene that they came from.")
    values = values.rename(dict(zip(scene.dims[-2:], maps.dims, strict=True)))
    for dim in values.dims:
        if dim in label.dims or (dim in label.coords and dim in values.coords and not label[dim].ndim):
            values = _matched(values, label, dim)
    if absent := [dim for dim in maps.kept if dim not in values.dims]:
        raise SettingsError(f"The edges have the dimension {absent[0]}, but the scene has not.")
    if pooled := [dim for dim in values.dims if dim not in (*label.dims, "band")]:
        count = values.notnull().sum(pooled)
        values = values.sum(pooled, dtype=float) / count.where(count > 0)
    if "band" in maps.kept or "band" not in values.dims:  # Each map has the values of its own band.
        return {"": values.transpose(*label.dims).data}
    return {band.name: values.isel(band=place).transpose(*label.dims).data for place, band in enumerate(scene.bands)}


def _physical(stored: NDArray[Any], storage: list[Storage]) -> NDArray[np.float32]:
    values = np.empty(stored.shape, np.float32)
    for index in np.ndindex(stored.shape[:-2]):
        convert(stored[index], storage[index[-1]], values[index])
    return values


def _matched(values: xr.DataArray, label: xr.DataArray, dim: Hashable) -> xr.DataArray:
    """The part of the scene that the result covers along one dimension."""
    if dim in values.coords and dim in label.coords:
        index, wanted = values.indexes[dim], np.atleast_1d(label[dim])
        if label[dim].ndim and np.array_equal(index, wanted):
            return values
        if index.is_unique:
            is_measured = index.dtype.kind == "f" and index.size > 1
            near = {"method": "nearest", "tolerance": _DRIFT * np.abs(np.diff(index)).min()} if is_measured else {}
            places = index.get_indexer(wanted, **near)
            if (places >= 0).all():
                return values.isel({dim: places.reshape(label[dim].shape)})
    elif values.sizes[dim] == label.sizes[dim]:
        return values
    raise SettingsError(f"The scene does not match the edges along {dim}. Give the scene that they came from.")
