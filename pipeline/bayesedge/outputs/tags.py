"""The tags that place and describe a GeoTIFF. GDAL writes them into a one-pixel file, from which they are lifted."""

import json
from collections.abc import Hashable, Mapping
from io import BytesIO
from math import prod
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
import rasterio
import tifffile
import xarray as xr
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import MemoryFile

from bayesedge.outputs.quiet import ignoring
from bayesedge.outputs.rasters import Layer, Rasters, plain
from bayesedge_core import labels
from bayesedge_core.errors import SettingsError

Tag = tuple[int, int, int, Any, bool]

COLOUR_MAP = 320
NODATA = 42113
LAYOUT = "bayesedge_layout"
"""The metadata item from which `open_edges` rebuilds the Dataset."""
_GEO_KEYS = 34735
_METADATA = 42112
_LIFTED = (COLOUR_MAP, 33550, 33922, 34264, _GEO_KEYS, 34736, 34737, _METADATA, NODATA, 50844)
# The name of each column of the class table, with GDAL's codes for its type and its use.
_COLUMNS = (("value", 0, 5), ("class", 2, 2), ("red", 0, 6), ("green", 0, 7), ("blue", 0, 8))


def geotiff_tags(rasters: Rasters, layers: list[Layer]) -> list[Tag]:
    template = _template(rasters, layers)
    with tifffile.TiffFile(BytesIO(template)) as tiff:
        found = [tag for tag in tiff.pages.first.tags.values() if tag.code in _LIFTED]
        if rasters.grid.crs and not any(tag.code == _GEO_KEYS for tag in found):
            raise SettingsError("GeoTIFF has no way to state this scene's CRS. Write a .zarr.")
        tags: dict[int, Tag] = {
            tag.code: (tag.code, tag.dtype, tag.count, template[tag.valueoffset :][: tag.valuebytecount], True)
            for tag in found
        }
    if layers[0].name == "label":
        metadata = _with_class_table(tags[_METADATA][3])
        tags[_METADATA] = (_METADATA, tifffile.DATATYPE.ASCII, len(metadata), metadata, True)
    return list(tags.values())


def _with_class_table(metadata: bytes) -> bytes:
    """GDAL's metadata with a raster attribute table for band 1. rasterio cannot write one, and older GDALs skip it."""
    item = Element("Item", name="DEFAULT_RASTER_ATTRIBUTE_TABLE", sample="0", role="rat")
    table = SubElement(item, "GDALRasterAttributeTable", tableType="thematic")
    for index, column in enumerate(_COLUMNS):
        _fill(SubElement(table, "FieldDefn", index=str(index)), ("Name", "Type", "Usage"), column)
    for index, (value, name) in enumerate(labels.NAMES.items()):
        _fill(SubElement(table, "Row", index=str(index)), ("F",) * len(_COLUMNS), (value, name, *_rgb(value)))
    return metadata.replace(b"</GDALMetadata>", tostring(item) + b"</GDALMetadata>")


def _rgb(label: int) -> tuple[int, ...]:
    return tuple(bytes.fromhex(labels.COLOURS[label][1:]))


def _fill(parent: Element, tags: tuple[str, ...], values: tuple[object, ...]) -> None:
    for tag, value in zip(tags, values, strict=True):
        SubElement(parent, tag).text = str(value)


def _template(rasters: Rasters, layers: list[Layer]) -> bytes:
    grid, dates = rasters.grid, prod(rasters.shape[:-2])
    place: dict[str, Any] = {"gcps": list(grid.gcps)} if grid.gcps else {"transform": grid.transform}
    profile = {"width": 1, "height": 1, "count": dates * len(layers), "dtype": layers[0].dtype.name, **place}
    profile |= {"driver": "GTiff", "nodata": layers[0].nodata, "rpcs": grid.rpcs, "endianness": "little"}
    profile |= {"crs": grid.crs or (rasterio.CRS() if grid.gcps else None), "photometric": "minisblack"}
    has_palette = layers[0].name == "label" and layers[0].dtype == np.uint8 and profile["count"] <= 2
    if has_palette:
        profile["photometric"] = "palette"
    with ignoring(NotGeoreferencedWarning), rasterio.Env(GDAL_PAM_ENABLED=False), MemoryFile() as memory:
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
                file.write_colormap(1, {value: _rgb(value) for value in labels.COLOURS})
        return bytes(memory.read())


def texts_along(coords: Mapping[Hashable, Any], dim: Hashable, size: int) -> list[str]:
    """What to call each place along a dimension, such as its date."""
    values: Any = np.asarray(coords[dim]) if dim in coords else np.arange(size)
    return [str(text) for text in (np.datetime_as_string(values, "auto") if values.dtype.kind == "M" else values)]


def _dates(rasters: Rasters, coords: dict[Any, xr.Variable]) -> list[str]:
    """For each date in turn, the end of its bands' descriptions."""
    sizes = zip(rasters.dims[:-2], rasters.shape, strict=False)
    names = [[f" {dim}={text}" for text in texts_along(coords, dim, size)] for dim, size in sizes]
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
