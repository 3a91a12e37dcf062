"""Brings the many ways in which xarray objects state their georeferencing to one."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from rasterio.crs import CRS

from bayesedge.grid import GRID_MAPPING, Grid

_MAPPING_ATTRS = ("crs_wkt", "spatial_ref", "grid_mapping_name", "GeoTransform")
_RADIANS = ("rad", "radian", "radians")
_METRES = {"km": 1000.0, "kilometer": 1000.0, "kilometre": 1000.0, "kilometers": 1000.0, "kilometres": 1000.0}


def is_grid_mapping(variable: xr.Variable) -> bool:
    return variable.size == 1 and any(key in variable.attrs for key in _MAPPING_ATTRS)


def grid_coords(
    coords: Mapping[Hashable, xr.Variable], array: xr.DataArray, dims: tuple[Hashable, ...]
) -> dict[Hashable, xr.Variable]:
    """The coordinates, with the array's grid mapping as `spatial_ref`, and x and y in the units of its CRS."""
    mappings = [name for name, coord in coords.items() if is_grid_mapping(coord)]
    named = array.attrs.get("grid_mapping") or array.encoding.get("grid_mapping")
    name = next((name for name in (named, GRID_MAPPING, *mappings) if name in mappings), None)
    kept = {key: coord for key, coord in coords.items() if key not in mappings}
    attrs = _stated(array, dims) if name is None else coords[name].attrs
    if not attrs:
        return kept
    if len(str(attrs.get("GeoTransform", "0 " * 6)).split()) != 6:  # Some are malformed, and x and y say the same.
        name, attrs = None, {key: value for key, value in attrs.items() if key != "GeoTransform"}
    kept[GRID_MAPPING] = coords[name] if name == GRID_MAPPING else xr.Variable((), 0, attrs)
    return kept | {dim: _in_metres(kept[dim], attrs) for dim in dims if dim in kept}


def _stated(array: xr.DataArray, dims: tuple[Hashable, ...]) -> dict[Any, Any]:
    """The grid mapping of an array that has none: from attributes of stackstac, GDAL or GeoZarr, or from degrees."""
    attrs = array.attrs
    crs = attrs.get("crs") or attrs.get("proj:wkt2") or attrs.get("proj:code") or attrs.get("_CRS", {}).get("wkt")
    transform = attrs.get("transform", attrs.get("spatial:transform"))
    if not crs and _is_geographic(array, dims):
        crs = CRS.from_epsg(4326)
    if not crs and transform is None:
        return {}
    stated = {key: value for key, value in (("crs", crs), ("transform", transform)) if value is not None}
    mapping = Grid.of(xr.DataArray(np.zeros((1, 1)), attrs=stated)).mapping().attrs
    # By this attribute a grid knows that its coordinates may be corners.
    return mapping | ({"transform": list(attrs["transform"])[:6]} if "transform" in attrs else {})


def _is_geographic(array: xr.DataArray, dims: tuple[Hashable, ...]) -> bool:
    rows = array.coords.variables.get(dims[0])
    if rows is None or rows.dtype.kind not in "iuf":
        return False
    return str(dims[0]).lower() in ("lat", "latitude") or rows.attrs.get("units") == "degrees_north"


def _in_metres(axis: xr.Variable, mapping: Mapping[Any, Any]) -> xr.Variable:
    """CF allows kilometres, and scan angles for a geostationary view, where the CRS that it names has metres."""
    units = axis.attrs.get("units")
    factor = mapping.get("perspective_point_height") if units in _RADIANS else _METRES.get(str(units))
    if factor is None or (units not in _RADIANS and "crs_wkt" in mapping):
        return axis
    return xr.Variable(axis.dims, axis.to_numpy().astype(np.float64) * factor, {**axis.attrs, "units": "m"})
