"""The layers among a Dataset's variables."""

from collections.abc import Callable
from dataclasses import replace

import xarray as xr

from bayesedge.grid import spatial_dims
from bayesedge.sources.arrays import NODATA, OFFSET, SCALE, ArrayRaster
from bayesedge.sources.georeferencing import is_grid_mapping
from bayesedge.sources.offer import Layer

_SHARED_ATTRS = ("crs", "transform", "proj:code", "proj:wkt2", "spatial:transform")
_STORAGE_ATTRS = (SCALE, OFFSET, NODATA, "_FillValue")


def variable_layers(dataset: xr.Dataset, as_raster: Callable[[xr.DataArray], ArrayRaster]) -> list[Layer]:
    """A layer for each variable that has rows and columns or, if there is only one such variable, for its bands."""
    mappings = {
        name: xr.Variable((), 0, variable.attrs)
        for name, variable in dataset.variables.items()
        if is_grid_mapping(variable) and (variable.ndim or name not in dataset.coords)
    }
    if mappings:
        dataset = dataset.drop_vars(mappings).assign_coords(mappings)
    shared = {key: dataset.attrs[key] for key in _SHARED_ATTRS if key in dataset.attrs}
    # `to_dataset("band")` moves an array's attributes to the Dataset, and leaves its variables with none.
    if not any(array.attrs or "dtype" in array.encoding for array in dataset.data_vars.values()):
        shared |= {key: dataset.attrs[key] for key in _STORAGE_ATTRS if key in dataset.attrs}
    bounds = {coord.attrs.get("bounds", coord.encoding.get("bounds")) for coord in dataset.coords.values()}
    arrays = [
        array.assign_attrs(shared | array.attrs) if shared else array
        for name, array in dataset.data_vars.items()
        if array.ndim > 1 and array.dtype.kind in "biufc" and name not in bounds
    ]
    # Tables such as time bounds and calibration terms are far smaller than the image beside them.
    arrays = [array for array in arrays if _least_side(array) > 2] or arrays
    rasters = [as_raster(array) for array in arrays]
    if len(rasters) == 1:
        return [replace(layer, aliases=(*layer.aliases, str(arrays[0].name))) for layer in rasters[0].layers]
    return [
        Layer(str(array.name), raster, None, (str(number),), is_spare="flag_meanings" in array.attrs)
        for number, (array, raster) in enumerate(zip(arrays, rasters, strict=True), 1)
    ]


def _least_side(array: xr.DataArray) -> int:
    return min(array.sizes[dim] for dim in spatial_dims(array))
