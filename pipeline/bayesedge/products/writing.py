"""Vector files, whole or absent."""

import logging
import os
import tempfile
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayesedge.extras import require
from bayesedge.outputs.rasters import plain
from bayesedge.outputs.staging import staged
from bayesedge.outputs.targets import Target
from bayesedge.products.result import sources_of
from bayesedge_core.errors import SceneError, SettingsError

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

logger = logging.getLogger(__name__)

PARQUET = (".parquet", ".geoparquet")
GEOJSON = (".geojson", ".json")
_DRIVERS = {".gpkg": "GPKG", ".fgb": "FlatGeobuf"} | dict.fromkeys(GEOJSON, "GeoJSON")
_GEOMETRIES = {"lines": "LineString", "polygons": "Polygon"}
_GEOJSON_END = b"\n]\n}\n"


def check_vector_target(
    target: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    sources: Iterable[str] = (),
    storage_options: Mapping[str, Any] | None = None,
) -> Target:
    """Refuse now what `write_vectors` would refuse after all the work."""
    require("vector")
    place = Target.of(target, storage_options)
    if place.suffix not in (*_DRIVERS, *PARQUET):
        raise SettingsError(f"{place} must end in .gpkg, .geojson, .fgb or .parquet, which says what to write.")
    place.check_apart_from(sources)
    place.check_replaceable(overwrite)
    return place


def write_vectors(
    frame: "GeoDataFrame",
    target: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Save lines or polygons as a GeoPackage, GeoJSON, FlatGeobuf or GeoParquet, by the target's suffix.

    The file is whole or absent, and replaces nothing without `overwrite`. GeoJSON is in longitude and latitude.
    """
    place = check_vector_target(
        target, overwrite=overwrite, sources=sources_of(frame.attrs), storage_options=storage_options
    )
    if place.suffix in GEOJSON and frame.crs is None:
        raise SettingsError(
            f"{place} would be read as longitude and latitude, but the scene has no CRS. Write a .gpkg."
        )
    frame = frame.copy(deep=False)
    frame.attrs = plain(frame.attrs)
    with staged(place, overwrite=overwrite) as path:
        if place.suffix in PARQUET:
            frame.to_parquet(path, index=False, compression="zstd")
        else:
            _write_with_gdal(frame, path, place)
    logger.info("Wrote %s", place)


def _write_with_gdal(frame: "GeoDataFrame", path: Path, place: Target) -> None:
    import pyogrio

    product = frame.attrs.get("product", "features")
    options = {"driver": _DRIVERS[place.suffix], "layer": product, "use_arrow": True}
    if frame.empty:
        options["geometry_type"] = _GEOMETRIES.get(product)
    if place.suffix == ".gpkg":
        options["layer_metadata"] = {key: str(value) for key, value in frame.attrs.items()}
    if place.suffix in GEOJSON:
        options["layer_options"] = {"RFC7946": "YES", "COORDINATE_PRECISION": 9}
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        # pyogrio reads a path as a URL, in which ! and ; mean something, so it gets a plain one to the same folder.
        alias = Path(scratch, "folder", f"vectors{place.suffix}")
        alias.parent.symlink_to(path.parent)
        try:
            pyogrio.write_dataframe(frame, alias, **options)
            is_whole = _is_whole(alias, len(frame))
        except RuntimeError as error:
            raise SceneError(f"{place} cannot be written: {error}") from error
    if not is_whole:
        raise SceneError(f"{place} cannot be written: its end is missing. The disk may be full.")
    path.with_name(alias.name).rename(path)


def _is_whole(path: Path, features: int) -> bool:
    """GDAL does not report what fails while it closes a file."""
    import pyogrio

    if path.suffix in GEOJSON:
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - len(_GEOJSON_END), 0))
            return file.read() == _GEOJSON_END
    capabilities = pyogrio.read_info(path)["capabilities"]
    # A GeoPackage ends with its spatial index, and a FlatGeobuf with its last feature.
    return not features or (
        capabilities["fast_spatial_filter"] and len(pyogrio.read_dataframe(path, skip_features=features - 1)) == 1
    )
