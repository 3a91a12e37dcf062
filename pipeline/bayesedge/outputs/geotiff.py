"""Writes a Cloud Optimized GeoTIFF from tiles that the tasks compress.

GDAL's own driver can only copy a finished file, which costs more than the detection. Here the tiles are spooled as they
come, and then put behind the header in the order that the format demands.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from bayesedge.execution import Progress
from bayesedge.outputs.codecs import GREATEST_LEVELS, Codec
from bayesedge.outputs.header import framed, header
from bayesedge.outputs.pyramid import Joiner, Pyramid, Remnant, Tile, levels_of
from bayesedge.outputs.rasters import Layer, Rasters
from bayesedge.outputs.tags import geotiff_tags
from bayesedge.sources.offer import MAX_BANDS
from bayesedge_core.errors import SettingsError

_CLASSIC_BYTES = 4_000_000_000  # With room for the header under the 4 GiB that a classic TIFF can address.
_CHOICES = {
    "COMPRESS": tuple(GREATEST_LEVELS),
    "LEVEL": (),
    "BLOCKSIZE": ("512", "128", "256", "1024", "2048"),
    "BIGTIFF": ("IF_NEEDED", "IF_SAFER", "YES"),
    "OVERVIEWS": ("AUTO", "NONE"),
}
"""The creation options, each with its default first."""


@dataclass(frozen=True)
class CreationOptions:
    codec: Codec
    tile: int
    bigtiff: bool
    overviews: bool

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> "CreationOptions":
        given = {key.strip().upper(): str(value).strip().upper() for key, value in options.items()}
        given = {"LEVEL" if key in ("ZSTD_LEVEL", "ZLEVEL") else key: value for key, value in given.items()}
        for key, value in given.items():
            if key not in _CHOICES:
                raise SettingsError(f"There is no creation option {key}. The options are {', '.join(_CHOICES)}.")
            if _CHOICES[key] and value not in _CHOICES[key]:
                raise SettingsError(f"{key}={value} is not offered. Choose from {', '.join(_CHOICES[key])}.")
        name, level = given.get("COMPRESS", "ZSTD"), given.get("LEVEL", "1")
        if "LEVEL" in given and not (level.isdecimal() and 1 <= int(level) <= GREATEST_LEVELS[name]):
            raise SettingsError(f"LEVEL={level} is not offered: ZSTD takes 1 to 22, and DEFLATE 1 to 9.")
        tile = int(given.get("BLOCKSIZE", 512))
        return cls(Codec(name, int(level)), tile, given.get("BIGTIFF") == "YES", given.get("OVERVIEWS") != "NONE")


def check_fits_geotiff(rasters: Rasters) -> None:
    bands = prod(rasters.shape[:-2]) * len(rasters.names)
    if bands > MAX_BANDS:
        raise SettingsError(f"This needs {bands:,} bands, and the limit for a GeoTIFF is {MAX_BANDS:,}. Write a .zarr.")
    grid, coords = rasters.grid, rasters.dataset.coords
    is_placed = grid.transform is not None or grid.gcps or grid.rpcs
    axes = [coords[dim] for dim in rasters.dims[-2:] if dim in coords and coords[dim].attrs.get("units") != "pixel"]
    if not is_placed and any(axis.dtype.kind in "iuf" for axis in axes):
        raise SettingsError("The coordinates are unevenly spaced, so a GeoTIFF cannot place them. Write a .zarr.")


def write_geotiff(
    rasters: Rasters, layers: list[Layer], path: Path, options: CreationOptions, progress: Progress | None
) -> None:
    levels = levels_of(rasters.grid.shape, options.tile, overviews=options.overviews)
    pyramid = Pyramid(levels, tuple(layers), rasters.shape[:-2], options.codec)
    tags = geotiff_tags(rasters, layers)
    with path.with_name(f"{path.name}.spool").open("w+b") as file:
        spool = _Spool(file, pyramid)
        rasters.stream(layers, options.tile, pyramid.encode, spool.add, progress)
        is_big = options.bigtiff or sum(int(sizes.sum()) + 16 * sizes.size for sizes in spool.sizes) > _CLASSIC_BYTES
        with path.open("wb", buffering=1 << 20) as output:
            output.write(header(pyramid, spool.sizes, tags, bigtiff=is_big))
            spool.copy_to(output)


class _Spool:
    def __init__(self, file: BinaryIO, pyramid: Pyramid) -> None:
        self._file, self._end = file, 0
        self._joiner = Joiner(pyramid)
        bands = prod(pyramid.dates) * len(pyramid.layers)
        self.sizes = [np.zeros((bands, *level.tiles), np.int64) for level in pyramid.levels]
        self._starts = [np.zeros_like(sizes) for sizes in self.sizes]

    def add(self, encoded: Tile | Remnant) -> None:
        for level, band, row, col, data in self._joiner.tiles(encoded):
            self._starts[level][band, row, col], self.sizes[level][band, row, col] = self._end, len(data)
            self._end += len(data)
            self._file.write(data)

    def copy_to(self, output: BinaryIO) -> None:
        """The smallest overview first. Within a level the order is fixed, whatever order the tiles came in."""
        self._file.flush()
        for starts, sizes in zip(reversed(self._starts), reversed(self.sizes), strict=True):
            for start, size in zip(starts.ravel().tolist(), sizes.ravel().tolist(), strict=True):
                output.writelines(framed(os.pread(self._file.fileno(), size, start)))
