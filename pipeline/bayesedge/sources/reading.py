"""From what the user names to a scene."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayesedge.redaction import redact
from bayesedge.scene import Array, Scene
from bayesedge.settings import Settings, resolve
from bayesedge.settings.sensors import catalogued
from bayesedge.settings.source import NONE, SourceSettings
from bayesedge.sources.access import Access, Sign, file_name, located, stamp
from bayesedge.sources.arrays import ArrayRaster
from bayesedge.sources.assembly import Assembly
from bayesedge.sources.choice import choose, find, listing
from bayesedge.sources.kinds import named_by_file, offer_of
from bayesedge.sources.masks import Mask
from bayesedge.sources.naming import Catalogue, name_in_file, share_name
from bayesedge.sources.offer import Layer, Offer
from bayesedge.sources.opened import as_data_array
from bayesedge.sources.placing import Placement
from bayesedge.sources.tiles import is_lazy, lazy
from bayesedge_core.errors import SettingsError


def open_scene(
    source: Any, sensor: Any = None, *, chunks: Any = None, sign: Sign | None = None, **settings: Any
) -> xr.DataArray:
    """Open a scene lazily, as stored values shaped (..., band, y, x).

    `source` is a path, a URL, a list of band files, a product, a STAC Item, or an xarray or NumPy object. Scale, offset
    and nodata are in the attributes, or in coordinates where the bands differ. Masks are the lazy coordinates `is_gap`
    and `is_masked`. `sign` turns a URL into a signed one, and is called for every read.
    """
    return as_data_array(_assemble(source, resolve(sensor, **settings), chunks, sign))


def as_scene(source: Any, settings: Settings, chunks: Any = None, sign: Sign | None = None) -> Scene:
    return _assemble(source, settings, chunks, sign).scene()


def locations(source: Any, settings: Settings, sign: Sign | None = None) -> list[str]:
    """The files and URLs that reading a source touches, sidecars and masks included. URLs keep their tokens."""
    return _assemble(source, settings, None, sign).locations


def scenes_among(sources: Sequence[str]) -> list[list[str]]:
    """The sources in groups. Files of one place whose names differ only in the band that they show are one scene."""
    groups: dict[object, list[str]] = {}
    for number, source in enumerate(sources):
        stem = file_name(source).stem
        band = name_in_file(stem, catalogued())
        rest = band and re.sub(rf"(?i)(.*){re.escape(band)}(_\d+m)?", r"\1", stem)
        groups.setdefault((redact(source).rpartition("/")[0], rest) if band else number, []).append(source)
    scenes = []
    for group in groups.values():
        try:
            if len(group) > 1:
                as_scene(group, resolve())
            scenes.append(group)
        except SettingsError:  # They lie apart, as the tiles B1 and B2 of a mosaic do.
            scenes += [[source] for source in group]
    return scenes


def band_layers(source: Any, settings: Settings) -> list[Layer]:
    """Where each band of a scene is read from."""
    return list(_assemble(source, settings, None, None).layers)


def aligned(raster: Any, scene: Scene) -> Array:
    """A raster of one band on the scene's grid: float32 in physical units, with NaN for its gaps."""
    layer = _only_band(raster, resolve(), Access.current())
    dims, shape = scene.dims[-2:], scene.values.shape[-2:]
    if len(layer.raster.dims) > 2:
        raise SettingsError(f"{layer.raster.label} must have only rows and columns, not {layer.raster.dims}.")
    coords = {name: coord for name, coord in scene.coords.items() if set(coord.dims) <= set(dims)}
    placement = Placement.of(layer.raster, ArrayRaster(xr.DataArray(np.broadcast_to(False, shape), coords, dims)))
    window, indexes, declared = (slice(0, shape[0]), slice(0, shape[1])), [layer.index or 0], layer.declared
    stored: Any = placement.put(lambda *where: layer.raster.values(indexes, *where), window, None)
    values = (stored * declared.scale + declared.offset).astype(np.float32)
    if declared.nodata is not None:
        values = np.where(stored == declared.nodata, np.float32(np.nan), values)
    if (gaps := placement.put(lambda *where: layer.raster.gaps(indexes, *where), window, None)) is not None:
        values = np.where(gaps, np.float32(np.nan), values)
    return lazy(values[0], scene.values.chunks[-2:]) if is_lazy(scene.values) else np.asarray(values[0])


def _assemble(source: Any, settings: Settings, chunks: Any, sign: Sign | None) -> Assembly:
    access = Access.current(sign)
    offer = named_by_file(offer_of(source, settings, access), [settings])
    settings = _with_own_sensor(settings, offer)
    catalogue = Catalogue(settings, offer.product)
    layers = [catalogue.completed(layer) for layer in offer.layers]
    named_mask = find(settings.mask, layers) if isinstance(settings.mask, str) else None
    # A quality layer that stands alone is what the user wants the edges of.
    qualities = [layer for layer in layers if catalogue.quality(layer)] if len(layers) > 1 else []
    images = [layer for layer in layers if layer is not named_mask and not any(layer is other for other in qualities)]
    if not images:
        raise SettingsError(f"{offer.source or 'The scene'} holds only masks: {listing(layers)}.")
    bands = [band for layer in choose(offer, images, settings, catalogue) for band in layer.opened()]
    if settings.mask is None:
        masking = qualities[:1]
    elif named_mask:
        masking = [named_mask]
    else:
        masking = _outside_mask(settings, offer, bands[0], access)
    masks = [_mask(layer, catalogue) for layer in masking]
    return Assembly(offer, bands, masks, settings, chunks)


def _with_own_sensor(settings: Settings, offer: Offer) -> Settings:
    """With no sensor named, a product is read by the catalogue of its own."""
    if offer.sensor is None or settings.catalogue:
        return settings
    sensor = resolve(offer.sensor)
    unset = sensor.model_fields_set & set(SourceSettings.model_fields) - settings.model_fields_set
    merged = settings.model_copy(update={key: getattr(sensor, key) for key in unset})
    merged._shipped = settings.shipped | unset
    return merged


def _outside_mask(settings: Settings, offer: Offer, band: Layer, access: Access) -> list[Layer]:
    """The mask, where it is not one of the source's layers."""
    mask = settings.mask
    if isinstance(mask, str):
        if mask == NONE:
            return []
        if ":" not in mask and not mask.startswith("/vsi") and not stamp(located(mask)):
            is_applied = band.raster.masked((slice(0, 1), slice(0, 1))) is not None
            is_sensors = any(share_name([mask], [rule.name, *rule.aliases]) for rule in settings.quality)
            if (is_applied and "." not in mask) or (is_sensors and "mask" not in settings.direct):
                return []
            raise SettingsError(
                f"mask={mask} is neither a file nor a layer of the scene, which has {listing(offer.layers)}."
            )
    return [_only_band(mask, settings, access)]


def _mask(layer: Layer, catalogue: Catalogue) -> Mask:
    # `scl == 9` is still called scl, but holds no classes.
    is_boolean = isinstance(layer.raster, ArrayRaster) and layer.raster.is_boolean
    rule = None if is_boolean else catalogue.quality(layer)
    return Mask(replace(layer, raster=layer.raster.as_codes()).opened()[0], rule)


def _only_band(raster: Any, settings: Settings, access: Access) -> Layer:
    offer = offer_of(raster, settings, access)
    bands = offer.layers
    if len({layer.raster for layer in bands}) == 1:
        bands = bands[0].raster.as_codes().layers
    if len(bands) > 1:
        raise SettingsError(f"{offer.source or 'An array'} must hold one band to be a mask or prior, not {len(bands)}.")
    return named_by_file(replace(offer, layers=bands), [settings, *catalogued()]).layers[0]
