"""Finds the scene of a result, and reads the part that lies beneath a map."""

import json
import logging
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from bayesedge.grid import Grid
from bayesedge.pictures.cells import Plane, mean_values
from bayesedge.pictures.painting import shown_layers
from bayesedge.settings import resolve
from bayesedge.settings.source import NONE, SourceSettings
from bayesedge.sources import as_scene, open_scene
from bayesedge_core.errors import BayesedgeError, SettingsError

logger = logging.getLogger(__name__)

_READING = frozenset(SourceSettings.model_fields) - {"mask", "mask_buffer", "bounds", "bounds_crs"}


@dataclass(frozen=True)
class Scenery:
    values: xr.DataArray
    """The scene as `open_scene` gives it, with one pixel for each of the result's."""
    files: tuple[str, ...]
    is_given: bool

    @classmethod
    def of(cls, edges: xr.Dataset, scene: Any) -> "Scenery | None":
        """The scene that is given, or else the one that the result names, if it is still there. False asks for none."""
        recorded = json.loads(edges.attrs.get("settings", "{}"))
        reading = {name: value for name, value in recorded.items() if name in _READING}
        if scene is False:
            return None
        if scene is not None:
            try:
                opened = open_scene(scene, reading, mask=NONE)
            except SettingsError:  # It need not have the bands that were detected.
                opened = open_scene(scene, mask=NONE)
            return cls(_on_grid(opened, edges.label), opened.attrs.get("source_files", ()), is_given=True)
        source = edges.attrs.get("source", "")
        # The source of a scene made of band files lists them all.
        files = json.loads(edges.attrs.get("source_files", "[]"))
        lists = (files[:count] for count in range(2, len(files) + 1))
        parts = next((some for some in lists if ", ".join(some) == source), [source])
        try:
            # A file from elsewhere must not decide which servers we call, so only local scenes are looked for.
            if not all(map(os.path.exists, parts)):
                raise SettingsError(f"{source} is not on this machine.")
            opened = open_scene(parts if len(parts) > 1 else source, reading, mask=NONE)
            return cls(_on_grid(opened, edges.label), opened.attrs.get("source_files", ()), is_given=False)
        except BayesedgeError as error:
            if source:
                _warn_of_absence(error)
            return None

    def beneath(self, edges: xr.Dataset, side: int) -> list[Plane]:
        """A few of the layers that one map was made from, in cells of `side` pixels."""
        values = self.values
        for dim in values.dims[:-2]:
            if dim in edges.coords and (same := np.flatnonzero(values[dim].to_numpy() == edges[dim].to_numpy())).size:
                values = values.isel({dim: same[:1]})
        scene = as_scene(values, resolve(bands="all"))
        missing = None if scene.missing is None else np.broadcast_to(scene.missing, scene.values.shape)
        fitted = fitted_bands(edges)
        layers = list(np.ndindex(scene.values.shape[:-2]))
        planes = []
        try:
            for index in shown_layers(len(layers)):
                layer = layers[index]
                band = scene.bands[layer[-1]]
                storage = replace(band.storage, radiometry=fitted.get(band.name, {}).get("radiometry", "additive"))
                planes.append(
                    mean_values(scene.values[layer], missing if missing is None else missing[layer], storage, side)
                )
        except BayesedgeError as error:
            if self.is_given:
                raise
            _warn_of_absence(error)
        return planes


def fitted_bands(edges: xr.Dataset) -> dict[str, Any]:
    """What a result records of each band. Where its maps were fitted apart, there is no one record."""
    model = edges.coords.get("model")
    return {} if model is None or model.ndim else dict(json.loads(str(model.to_numpy()))["bands"])


def _warn_of_absence(error: Exception) -> None:
    logger.warning("The edges are drawn without their scene: %s Give it with --scene (scene=).", error)


def _on_grid(scene: xr.DataArray, label: xr.DataArray) -> xr.DataArray:
    """The scene's pixel nearest to each of the result's."""
    own, wanted = Grid.of(scene), Grid.of(label)
    name = scene.attrs.get("source", "The scene")
    if own.crs and wanted.crs and own.crs != wanted.crs:
        raise SettingsError(f"{name} is in another CRS than the edges, so it cannot lie beneath them.")
    if own.is_upright != wanted.is_upright and own.shape == wanted.shape:
        return scene
    indexes = {}
    for dim, size, *centres in zip(
        scene.dims[-2:], own.shape, _centres(scene, own), _centres(label, wanted), strict=True
    ):
        have, want = centres
        step = have[1] - have[0] if size > 1 else 1
        beyond = np.concatenate([[have[0] - step], have, [have[-1] + step]])
        order = np.argsort(beyond)
        nearest = np.interp(want, beyond[order], order - 1).round().astype(int)
        if nearest.min() < 0 or nearest.max() >= size:
            raise SettingsError(f"{name} does not cover the area of the edges.")
        indexes[dim] = slice(nearest[0], nearest[-1] + 1) if np.all(np.diff(nearest) == 1) else nearest
    return scene.isel(indexes)


def _centres(raster: xr.DataArray, grid: Grid) -> list[NDArray[Any]]:
    if grid.is_upright:
        placed = replace(grid, rpcs=None).coords()
        return [placed["y"].to_numpy(), placed["x"].to_numpy()]
    return [
        raster[dim].to_numpy() if dim in raster.coords and raster[dim].dtype.kind in "iuf" else np.arange(size) + 0.5
        for dim, size in zip(raster.dims[-2:], grid.shape, strict=True)
    ]
