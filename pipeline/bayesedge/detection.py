"""`detect` and `fit`: the stages from a source to a result."""

import json
import logging
import os
from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import xarray as xr

from bayesedge import tiling
from bayesedge.detectors import has_prior_raster, make_detector
from bayesedge.execution import shared_node
from bayesedge.fitting import fit_scenes, given_by_band, given_settings
from bayesedge.grid import GRID_MAPPING, direction
from bayesedge.model import FITTED, Model
from bayesedge.redaction import redact
from bayesedge.results import FORMAT_VERSION, layer_attrs
from bayesedge.sampling import spread
from bayesedge.scene import Scene
from bayesedge.settings import Settings, resolve
from bayesedge.sources import aligned, as_scene
from bayesedge.sources.access import Sign
from bayesedge_core import __version__
from bayesedge_core.blocks import Decider
from bayesedge_core.detector import Detector
from bayesedge_core.errors import SettingsError
from bayesedge_core.model import BandModel

logger = logging.getLogger(__name__)

_MOSAIC_SCENES = 128
_TEXT = np.dtypes.StringDType()
_EQUATION_1 = frozenset(FITTED) - {"value_range", "level_weights", "spread"}


def detect(
    source: Any, sensor: Any = None, *, chunks: Any = None, sign: Sign | None = None, **settings: Any
) -> xr.Dataset:
    """Find the edges of a scene, and say how sure each one is.

    `source` is a path, a URL, a list of band files, a product, a STAC Item, a DataArray, a Dataset whose variables are
    bands, or a NumPy array shaped (y, x) or (band, y, x). `sensor` is a shipped name, a file, a mapping or a fitted
    model. Settings given as keywords beat the sensor's, and whatever is left unset is estimated from the scene.

    The result holds `label` and `probability` on the source's grid, and the fitted `model` as a JSON coordinate. It is
    lazy, fit included, unless the source is in memory and no `chunks` are given.
    """
    resolved = resolve(sensor, **settings)
    detector = make_detector(resolved)
    if "delta" in resolved.direct and "delta" not in detector.needs:
        logger.warning("detector=%s does not use delta. Set miss_cost for more edges or fewer.", resolved.detector)
    scene = _scene(source, resolved, chunks, sign)
    prior = aligned(resolved.prior, scene) if has_prior_raster(resolved) and hasattr(detector, "prior") else None
    arranged = tiling.Arranged.of(scene, resolved.pool, prior)
    given = given_settings(resolved)
    if isinstance(scene.values, np.ndarray):
        decider, record = _prepare(scene, resolved, detector)
    else:
        decider, record = _prepare_lazily(scene, resolved, detector)
    layers = tiling.apply(arranged, detector, decider)

    dims = (*arranged.kept, *scene.dims[-2:])
    coords: dict[Hashable, Any] = {name: coord for name, coord in scene.coords.items() if set(coord.dims) <= set(dims)}
    mapping = {"grid_mapping": GRID_MAPPING} if GRID_MAPPING in coords else {}
    others = [each for each in (resolved.prior, resolved.mask) if isinstance(each, str) and os.path.exists(each)]  # noqa: PTH110
    files = {"source_files": json.dumps([redact(file) for file in (*scene.files, *map(os.path.abspath, others))])}
    return xr.Dataset(
        {name: (dims, layer, layer_attrs(name) | mapping) for name, layer in layers.items()},
        # A layer that is taken out keeps its coordinates, and `write` must still know what it may not replace.
        {name: coord for name, coord in coords.items() if name not in layers} | {"model": ((), record, files)},
        {
            "bayesedge_version": __version__,
            "format_version": FORMAT_VERSION,
            "detector": resolved.detector,
            "edge_offset": detector.offset,
            "axis_directions": json.dumps([direction(coords.get(dim)) for dim in dims[-2:]]),
            "threshold": detector.threshold,
            "settings": json.dumps(given),
            "source": scene.source or "",
            **files,
        },
    )


def fit(source: Any, sensor: Any = None, *, sign: Sign | None = None, **settings: Any) -> Model:
    """Estimate, now, every setting of the model that is not given. The arguments are those of `detect`."""
    return fit_mosaic([source], sensor, sign=sign, **settings)


def fit_mosaic(sources: Iterable[Any], sensor: Any = None, *, sign: Sign | None = None, **settings: Any) -> Model:
    """One model for many scenes with the same bands, so that neighbours and later dates are comparable.

    Of more than 128 scenes, 128 are sampled, evenly spaced in the list.
    """
    resolved = resolve(sensor, **settings)
    detector = make_detector(resolved)
    sources = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    if not sources:
        raise SettingsError("There are no scenes to fit.")
    scenes = [_scene(sources[index], resolved, None, sign) for index in spread(len(sources), _MOSAIC_SCENES)]
    return fit_scenes(scenes, resolved, detector, detector.needs | _EQUATION_1)


def _scene(source: Any, settings: Settings, chunks: Any, sign: Sign | None) -> Scene:
    scene = as_scene(source, settings, chunks, sign)
    if 0 in scene.values.shape:
        raise SettingsError(
            f"The scene is empty: its sizes are {dict(zip(scene.dims, scene.values.shape, strict=True))}."
        )
    return scene


def _prepare(scene: Scene, settings: Settings, detector: Detector[Any]) -> tuple[Decider, Any]:
    model = fit_scenes([scene], settings, detector, detector.needs)
    bands = tuple(model.bands.values())
    decider = Decider(detector, _table(detector, bands), bands, tuple(model.storage.values()))
    return decider, np.array(json.dumps(model.record()), _TEXT)


def _prepare_lazily(scene: Scene, settings: Settings, detector: Detector[Any]) -> tuple[Any, Any]:
    """The fit and the table, as the one node that every chunk waits for."""
    import dask.array as da
    from dask.base import tokenize

    given = given_by_band(scene.bands, settings)
    dates = {dim: scene.coords[dim] for dim in scene.dims[:-3] if dim in scene.coords}
    # Rasters among the settings have their own place in the graph.
    plain = settings.model_copy(
        update={"prior": "<array>" if has_prior_raster(settings) else settings.prior, "mask": None}
    )
    token = tokenize(scene.values, scene.missing, scene.bands, dates, given, repr(detector), settings.shipped)
    decider, record = shared_node(partial(_prepare, replace(scene, coords=dates), plain, detector), token)
    return decider, da.from_delayed(record, (), meta=np.empty((), _TEXT))


@lru_cache(maxsize=4)
def _table(detector: Detector[Any], bands: tuple[BandModel, ...]) -> Any:
    return detector.table(bands)
