"""One map of a result, ready to draw: its cells, the scene beneath them and their place on the axes."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from bayesedge.grid import Grid
from bayesedge.pictures.cells import DIRECTIONS, Cells, Plane
from bayesedge.pictures.painting import backdrop
from bayesedge.pictures.scenery import Scenery

_MIRRORED = {"rising": "falling", "falling": "rising"}


@dataclass(frozen=True)
class Axis:
    """Where a raster's pixels lie along one axis of a picture."""

    name: str
    start: float
    step: float
    size: int
    is_map: bool = False
    """On a map, values grow upwards. Rows of pixels count downwards."""

    def at(self, pixels: float) -> float:
        return self.start + self.step * pixels

    def part(self, first: int, size: int) -> "Axis":
        return replace(self, start=self.at(first), size=size)


@dataclass(frozen=True)
class View:
    cells: Cells
    grey: Plane
    rows: Axis
    cols: Axis
    offset: float

    @classmethod
    def of(cls, edges: xr.Dataset, scenery: Scenery | None, dots: tuple[float, float]) -> "View":
        """A map with only rows and columns, reduced until it fits so many dots down and across."""
        side = max(ceil(size / max(room, 1)) for size, room in zip(edges.label.shape, dots, strict=True))
        cells = Cells.of(edges.label.data, edges.probability.data, side)
        grey = backdrop(scenery.beneath(edges, side) if scenery else [], cells)
        return cls(cells, grey, *axes_of(edges.label), edges.attrs["edge_offset"])

    @property
    def shown(self) -> Cells:
        """The cells with their directions as the picture shows them: in a mirror, the diagonals change places."""
        if self.is_upside_down == self.is_right_to_left:
            return self.cells
        order = [list(DIRECTIONS).index(_MIRRORED.get(name, name)) for name in DIRECTIONS]
        return replace(self.cells, counts=self.cells.counts[order])

    @property
    def is_upside_down(self) -> bool:
        """Whether row 0 is shown at the bottom."""
        return self.rows.is_map == (self.rows.step > 0)

    @property
    def is_right_to_left(self) -> bool:
        return self.cols.step < 0


def axes_of(raster: xr.DataArray) -> tuple[Axis, Axis]:
    """Map coordinates for an upright grid, and otherwise the scene's rows and columns."""
    grid, (height, width) = Grid.of(raster), raster.shape[-2:]
    units = raster[raster.dims[-1]].attrs.get("units")
    if grid.transform is None or not grid.is_upright or (units == "pixel" and not grid.crs):
        rows, cols = (
            raster[dim].to_numpy() if units == "pixel" else np.arange(raster.sizes[dim]) + 0.5
            for dim in raster.dims[-2:]
        )
        return _pixel_axis("row", rows), _pixel_axis("column", cols)
    if not grid.crs:
        names = [str(dim) for dim in raster.dims[-2:]]
    elif grid.crs.is_geographic:
        names = ["latitude [°]", "longitude [°]"]
    else:
        unit = units or grid.crs.linear_units.replace("metre", "m")
        names = [f"northing [{unit}]", f"easting [{unit}]"]
    place = grid.transform
    return Axis(names[0], place.f, place.e, height, True), Axis(names[1], place.c, place.a, width, True)


def _pixel_axis(name: str, centres: NDArray[Any]) -> Axis:
    step = float(centres[1] - centres[0]) if centres.size > 1 else 1
    return Axis(name, float(centres[0]) - step / 2, step, centres.size)
