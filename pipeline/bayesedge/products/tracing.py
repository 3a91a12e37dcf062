"""From the network of line pixels to LineStrings on the map."""

import os
from functools import partial
from typing import Any

import geopandas as gpd
import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.affinity import translate

from bayesedge.execution import Progress
from bayesedge.products.frames import Columns, as_frame
from bayesedge.products.placement import Placement
from bayesedge.products.result import Maps, with_sources
from bayesedge.products.sides import side_values
from bayesedge.products.writing import PARQUET
from bayesedge.redaction import redact
from bayesedge.settings import resolve
from bayesedge.sources import as_scene
from bayesedge_core.errors import SceneError, SettingsError
from bayesedge_core.vector.metric import lengths
from bayesedge_core.vector.network import Network, Paths
from bayesedge_core.vector.skeleton import HALO, Skeleton, skeleton

_BATCH = 1 << 16  # Lines that are built at a time, which keeps the arrays in between small.
_PIECES = 256  # An area's sides are cut this fine before they are reprojected, since they may bend.


class Tracer:
    def __init__(self, maps: Maps, scene: Any, min_length: float, simplify: float, within: Any, crs: Any) -> None:
        self._maps = maps
        self._placement = Placement(maps.edges.label, crs)
        # A line of no length, which two pixels placed at one point make, is not valid.
        self._min_length = max(min_length, np.finfo(float).tiny)
        self._tolerance = simplify * self._placement.units_per_metre
        self._area = None if within is None else _area(within, self._placement.crs)
        self._bands: dict[str, Any] = {}
        self._sources = [os.fspath(within)] if isinstance(within, str | os.PathLike) else []
        if scene is not None:
            opened = as_scene(scene, resolve())
            self._bands = side_values(opened, maps)
            self._sources += [opened.source or "", *opened.files]

    def frame(self, progress: Progress | None) -> gpd.GeoDataFrame:
        find = partial(skeleton, of_pairs=self._maps.edges.attrs.get("detector") == "gradient")
        batches = self._maps.each(find, HALO, self._trace, progress, list(self._bands.values()))
        frame = as_frame(batches, self._maps, self._placement.crs, "lines")
        frame.attrs = with_sources(frame.attrs, self._sources)
        return frame

    def _trace(self, skeletons: list[Skeleton]) -> list[Columns]:
        network = Network(skeletons, self._maps.shape[1])
        if self._area is not None:
            network.keep(shapely.intersects_xy(self._area, self._placement(network.points)))
        paths = network.trace_longer(self._min_length, self._placement.metric)
        return [
            self._build(network, paths.part(first, _BATCH)) for first in range(0, max(paths.starts.size - 1, 1), _BATCH)
        ]

    def _build(self, network: Network, paths: Paths) -> Columns:
        points = self._placement(network.points[paths.pixels])
        traced = shapely.from_ragged_array(shapely.GeometryType.LINESTRING, points, (paths.starts,))
        geometry, source = traced, np.arange(traced.size)
        if self._tolerance:
            geometry = shapely.simplify(geometry, self._tolerance)
        if self._area is not None:
            geometry, source = _clipped(geometry, self._area)
        length = lengths(self._placement.metric, network.points, *paths)[source]
        if geometry is not traced:
            length *= shapely.length(geometry) / shapely.length(traced[source])
        columns = {"geometry": geometry, "length": length, "probability": network.probability(paths)[source]}
        if self._bands:
            sides = network.sides(paths)[source, :: -1 if self._placement.is_mirrored else 1]
            for index, band in enumerate(self._bands):
                suffix = f"_{band}" if len(self._bands) > 1 else ""
                columns[f"left{suffix}"], columns[f"right{suffix}"] = sides[:, :, index].T
        return {name: column[length >= self._min_length] for name, column in columns.items()}


def _clipped(lines: NDArray[Any], area: shapely.Geometry) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """The parts of lines that lie in an area, and the line that each came from."""
    crossing = ~shapely.covers(area, lines)
    lines = lines.copy()
    lines[crossing] = shapely.line_merge(shapely.intersection(lines[crossing], area), directed=True)
    parts: tuple[NDArray[Any], NDArray[np.intp]] = shapely.get_parts(lines, return_index=True)
    return parts


def _area(within: Any, crs: Any) -> shapely.Geometry:
    """The area to keep within, in the output's CRS."""
    shapes = _shapes(within, crs)
    if not np.isfinite(shapes.get_coordinates().to_numpy()).all():
        raise SettingsError("within reaches places that the output's CRS does not. Give a smaller area.")
    shapes = shapes.make_valid(method="structure", keep_collapsed=False)
    area = shapely.union_all(shapes[shapely.area(shapes.to_numpy()) > 0].to_numpy())
    if area.is_empty:
        raise SettingsError("within holds no polygon. Buffer points or lines to give them an area.")
    if crs is not None and crs.is_geographic:  # The scene's longitudes may run from 0 to 360, and the area's not.
        area = shapely.union_all([area, translate(area, 360), translate(area, -360)])
    shapely.prepare(area)
    return area


def _shapes(within: Any, crs: Any) -> gpd.GeoSeries:
    if isinstance(within, str | os.PathLike):
        within = _read(within)
    if not isinstance(within, gpd.GeoDataFrame | gpd.GeoSeries):
        within = gpd.GeoSeries([within if isinstance(within, shapely.Geometry) else _box(within)])
    shapes = within.geometry.dropna()
    if shapes.is_empty.all() or shapes.crs == crs:
        return shapes
    if crs is None:
        raise SettingsError(f"within is in {shapes.crs.name}, but the scene has no CRS to bring it to.")
    west, south, east, north = shapes.total_bounds
    if shapes.crs is not None:
        return shapes.segmentize(max(east - west, north - south) / _PIECES or 1).to_crs(crs)
    if crs.is_projected and max(-west, east) <= 360 and max(-south, north) <= 90:
        raise SettingsError(
            f"within looks like degrees, but the output is in {crs.name}. Set crs to EPSG:4326, or give a vector file."
        )
    return shapes


def _box(bounds: Any) -> shapely.Geometry:
    try:
        west, south, east, north = map(float, bounds)
    except (TypeError, ValueError):
        raise SettingsError(
            f"within={bounds!r} must be a vector file, a GeoDataFrame, a polygon or (west, south, east, north)."
        ) from None
    if not (west < east and south < north):
        raise SettingsError(
            f"within={bounds!r} must be (west, south, east, north), with west < east and south < north."
        )
    return shapely.box(west, south, east, north)


def _read(path: str | os.PathLike[str]) -> gpd.GeoDataFrame:
    try:
        frame = gpd.read_parquet(path) if str(path).lower().endswith(PARQUET) else gpd.read_file(path)
    except (OSError, RuntimeError, ValueError) as error:
        raise SceneError(redact(f"The area in {path} cannot be read: {error}")) from error
    if not isinstance(frame, gpd.GeoDataFrame):
        raise SettingsError(redact(f"{path} holds no geometry, so it cannot serve as within."))
    return frame
