"""The tags that place and describe a GeoTIFF. GDAL writes them into a one-pixel file, from which they are lifted."""

import json
import warnings
from io import BytesIO
from math import prod
from typing import Any

import numpy as np
import rasterio
import tifffile
import xarray as xr
from rasterio.io import MemoryFile

from bayesedge.outputs.rasters import Layer, Rasters, plain
from bayesedge_core import labels
from bayesedge_core.errors import SettingsError

Tag = tuple[int, int, int, Any, bool]

COLOUR_MAP = 320
NODATA = 42113
LAYOUT = "bayesedge_layout"
"""The metadata item from which `open_edges` rebuilds the Dataset."""
_GEO_KEYS = 34735
_LIFTED = (COLOUR_MAP, 33550, 33922, 34264, _GEO_KEYS, 34736, 34737, 42112, NODATA, 50844)


def geotiff_tags(rasters: Rasters, layers: list[Layer]) -> list[Tag]:
    template = _template(rasters, layers)
    with tifffile.TiffFile(BytesIO(template)) as tiff:
        found = [tag for tag in tiff.pages.first.tags.values() if tag.code in _LIFTED]
        if rasters.grid.crs and not any(tag.code == _GEO_KEYS for tag in found):
            raise SettingsError("GeoTIFF has no way to state this scene's CRS. Write a .zarr.")
        return [
            (tag.code, tag.dtype, tag.count, template[tag.valueoffset : tag.valueoffset + tag.valuebytecount], True)
            for tag in found
        ]


def _template(rasters: Rasters, layers: list[Layer]) -> bytes:
    grid, dates = rasters.grid, prod(rasters.shape[:-2])
    place = {"gcps": list(grid.gcps)} if grid.gcps else {"transform": grid.transform}
    profile = {"width": 1, "height": 1, "count": dates * len(layers), "dtype": layers[0].dtype.name, **place}
    profile |= {"driver": "GTiff", "nodata": layers[0].nodata, "rpcs": grid.rpcs, "endianness": "little"}
    profile |= {"crs": grid.crs or (rasterio.CRS() if grid.gcps else None), "photometric": "minisblack"}
    has_palette = layers[0].name == "label" and layers[0].dtype == np.uint8 and profile["count"] <= 2
    if has_palette:
        profile["photometric"] = "palette"
    with warnings.catch_warnings(), rasterio.Env(GDAL_PAM_ENABLED=False), MemoryFile() as memory:
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with memory.open(**profile) as file:
            attrs, coords = rasters.attrs(), rasters.coords()
            layout = _layout(rasters, layers, attrs, coords)
            file.update_tags(**{key: value for key, value in attrs.items() if key not in ("ns", "bidx")}, **layout)
            file.descriptions = [f"{layer.name}{when}" for when in _dates(rasters, coords) for layer in layers]
            if any(layer.step for layer in layers):
                file.scales = [layer.step or 1.0 for layer in layers] * dates
            if layers[0].name == "label":
                file.update_tags(1, **{f"CLASS_{value}": name for value, name in labels.NAMES.items()})
            if has_palette:
                file.write_colormap(
                    1, {value: tuple(bytes.fromhex(code[1:])) for value, code in labels.COLOURS.items()}
                )
        return bytes(memory.read())


def _dates(rasters: Rasters, coords: dict[Any, xr.Variable]) -> list[str]:
    """For each date in turn, the end of its bands' descriptions."""
    names = []
    for dim, size in zip(rasters.dims[:-2], rasters.shape, strict=False):
        values = coords[dim].to_numpy() if dim in coords else np.arange(size)
        texts = np.datetime_as_string(values, "auto") if values.dtype.kind == "M" else values
        names.append([f" {dim}={text}" for text in texts])
    return [
        "".join(each[index] for each, index in zip(names, date, strict=True)) for date in np.ndindex(rasters.shape[:-2])
    ]


def _layout(
    rasters: Rasters, layers: list[Layer], attrs: dict[str, Any], coords: dict[Any, xr.Variable]
) -> dict[str, str]:
    spatial = set(rasters.dims[-2:])
    encoded = {
        name: xr.conventions.encode_cf_variable(each) for name, each in coords.items() if not spatial & set(each.dims)
    }
    layout = {
        "sizes": dict(zip(map(str, rasters.dims), rasters.shape, strict=True)),
        "layers": {layer.name: layer.attrs for layer in layers},
        "coords": {
            str(name): {"dims": each.dims, "data": each.to_numpy().tolist(), "attrs": plain(_without_fill(each.attrs))}
            for name, each in encoded.items()
        },
        # GDAL's metadata is all text, so the attributes of other types stand here too.
        "typed": {key: value for key, value in attrs.items() if not isinstance(value, str)},
    }
    return {LAYOUT: json.dumps(layout)}


def _without_fill(attrs: dict[Any, Any]) -> dict[Any, Any]:
    return {key: value for key, value in attrs.items() if key != "_FillValue"}
