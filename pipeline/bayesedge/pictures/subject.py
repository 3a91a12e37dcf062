"""What a picture is of: the maps of a result within some bounds, and their scene."""

import re
from collections.abc import Hashable, Mapping
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from bayesedge.outputs.tags import texts_along
from bayesedge.pictures.scenery import Scenery, fitted_bands
from bayesedge.pictures.view import View
from bayesedge.products.result import Edges, Maps, opened, sources_of
from bayesedge.settings import resolve
from bayesedge.sources.arrays import ArrayRaster
from bayesedge.sources.placing import covered
from bayesedge_core.errors import SettingsError

MOST_MAPS = 12


class Subject:
    def __init__(
        self, edges: Edges, scene: Any, bounds: Any, crs: str | None, select: Mapping[str, Any] | None = None
    ) -> None:
        maps = Maps(opened(edges))
        self.edges, self.kept = maps.edges, maps.kept
        if bounds is not None:
            area = covered(ArrayRaster(self.edges.label), resolve(bounds=bounds).bounds or (), crs)
            self.edges = self.edges.isel(dict(zip(maps.dims, area, strict=True)))
        self._texts = {dim: texts_along(self.edges.coords, dim, self.edges.sizes[dim]) for dim in self.kept}
        self._chosen = {dim: list(range(len(texts))) for dim, texts in self._texts.items()}
        self._chosen |= {dim: self._matching(dim, str(value)) for dim, value in (select or {}).items()}
        self._scenery = Scenery.of(self.edges, scene)
        self.sources = [*sources_of(self.edges.attrs), *(self._scenery.files if self._scenery else ())]

    @property
    def places(self) -> list[dict[Hashable, int]]:
        """The index of each map along the dimensions that the result keeps."""
        return [
            {dim: self._chosen[dim][index] for dim, index in zip(self.kept, place, strict=True)}
            for place in np.ndindex(*map(len, self._chosen.values()))
        ]

    def view(self, place: Mapping[Hashable, int], dots: tuple[float, float]) -> View:
        return View.of(self.edges.isel(place), self._scenery, dots)

    def title(self, place: Mapping[Hashable, int]) -> str:
        """As in xarray, it names the date also of a map that was selected beforehand."""
        texts = {dim: self._texts[dim][index] for dim, index in place.items()}
        for name, coord in self.edges.coords.items():
            if not coord.ndim and (coord.dtype.kind == "M" or name == "band"):
                texts[name] = texts_along({name: coord.to_numpy()[None]}, name, 1)[0]
        return ", ".join(f"{name} = {text}" for name, text in texts.items())

    @property
    def name(self) -> str:
        return short_name(self.edges.attrs.get("source", ""))

    def caption(self, side: int) -> str:
        height, width = self.edges.label.shape[-2:]
        scale = "at full resolution" if side == 1 else f"reduced {side} times"
        parts = [f"{width} × {height} pixels {scale}", f"{self.edges.attrs.get('detector', 'unknown')} detector"]
        bands = fitted_bands(self.edges).values()
        if self.edges.attrs.get("detector") == "window" and bands:
            unit = "" if any(band["radiometry"] == "additive" for band in bands) else " dB"
            parts.append(f"Δ = {listed([band['delta'] for band in bands])}{unit}")
        return "  ·  ".join(parts)

    def _matching(self, dim: str, wanted: str) -> list[int]:
        """The places with this name or, failing that, the dates that begin with it."""
        if dim not in self.kept:
            raise SettingsError(f"The result has no dimension {dim} to select from. It has {self.kept or 'one map'}.")
        texts, is_time = self._texts[dim], self.edges[dim].dtype.kind in "MO"
        found = [index for index, text in enumerate(texts) if text == wanted or (is_time and text.startswith(wanted))]
        if not found:
            raise SettingsError(f"The result has no {dim}={wanted}. Its {dim} runs from {texts[0]} to {texts[-1]}.")
        return found


def short_name(source: str) -> str:
    """The name of a file, or those of several band files, without their folders."""
    return ", ".join(PurePosixPath(part).name for part in re.split(r", (?=/|\w+://)", source))


def listed(values: list[float]) -> str:
    """One value for each band, in few characters."""
    texts = [np.format_float_positional(value, 3, fractional=False, trim="-") for value in (min(values), max(values))]
    return " to ".join(dict.fromkeys(texts))
