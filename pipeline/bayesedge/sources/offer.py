"""What a source holds, before any of it is chosen or read."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import xarray as xr

from bayesedge.grid import Grid
from bayesedge.scene import Array
from bayesedge_core.errors import SceneError

MAX_BANDS = 4096
MAX_SIDE = 5_000_000
MAX_PIXELS = 10**12

Window = tuple[slice, slice]


@dataclass(frozen=True)
class Declared:
    """What a source says of a band's stored numbers. NaN as `nodata` says that no number stands for a gap."""

    scale: float = 1.0
    offset: float = 0.0
    nodata: float | None = None
    is_decoded: bool = False
    """Whether xarray has already applied a scale."""
    file_dtype: str | None = None
    """What the file held, where xarray has since made floats of it and left its zeros zero."""

    @property
    def has_scale(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    def over(self, other: "Declared") -> "Declared":
        return replace(self if self.has_scale else other, nodata=other.nodata if self.nodata is None else self.nodata)


@dataclass(frozen=True)
class Layer:
    """A band or a quality layer. One that the source leaves unnamed goes by its number."""

    name: str
    raster: "Raster"
    index: int | None = None
    """Its place in the raster. None stands for all the bands of a raster that need not be opened unless chosen."""
    aliases: tuple[str, ...] = ()
    declared: Declared = field(default_factory=Declared)
    is_spare: bool = False
    """Whether it is used only when asked for by name, as a preview or a field of flags is."""

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.aliases)

    def opened(self) -> list["Layer"]:
        """The bands that this layer stands for, with what their raster declares."""
        bands = self.raster.layers
        if self.index is not None:
            bands = [band for band in bands if band.index == self.index]
        if not bands:
            raise SceneError(f"{self.raster.label} does not hold the band {self.name}.")
        if len(bands) == 1:
            return [replace(self, index=bands[0].index, declared=self.declared.over(bands[0].declared))]
        return [
            replace(band, name=f"{self.name}.{band.name}", declared=self.declared.over(band.declared)) for band in bands
        ]


@dataclass(frozen=True)
class Offer:
    layers: Sequence[Layer]
    kind: Literal["image", "chosen", "opened", "dataset", "container", "product"] = "image"
    """How far the layers belong together: bands of one image, files that the user has picked, bands that
    `open_scene` has picked, variables in memory, variables in a file, or the files of a product."""
    source: str | None = None
    product: str = ""
    """The name that tells the platform and the processing level."""
    sensor: str | None = None
    """The shipped sensor that the source itself names."""
    locations: tuple[str, ...] = ()
    """The files that describe it, beside those of its rasters."""
    time: np.datetime64 | None = None
    """When it was taken, if a document beside the rasters says so."""


class Raster(ABC):
    """Bands on one grid. Arrays come shaped (*others, band, row, column), and `dims` names all but the band axis."""

    label: str

    @property
    def locations(self) -> tuple[str, ...]:
        return ()

    @property
    @abstractmethod
    def layers(self) -> list[Layer]: ...

    @property
    @abstractmethod
    def grid(self) -> Grid: ...

    @property
    @abstractmethod
    def sizes(self) -> Mapping[Hashable, int]:
        """The length of each dimension but the bands', with rows and columns last."""

    @property
    @abstractmethod
    def coords(self) -> Mapping[Hashable, xr.Variable]: ...

    @abstractmethod
    def values(self, indexes: Sequence[int], window: Window, side: int | None) -> Array:
        """The stored numbers. What is read from a file comes in chunks of about `side` squared pixels."""

    def gaps(self, indexes: Sequence[int], window: Window, side: int | None) -> Array | None:
        """True where an alpha band or the like says that there is no value. Its band axis may have length 1."""
        return None

    def masked(self, window: Window) -> tuple[Array, int | None] | None:
        """The cloud mask that `open_scene` attached, and the buffer that it includes, if one was set."""
        return None

    def as_codes(self) -> "Raster":
        """The raster for use as a mask, where a palette's indices count and not its colours."""
        return self

    @property
    def dims(self) -> tuple[Hashable, ...]:
        return tuple(self.sizes)

    @property
    def shape(self) -> tuple[int, int]:
        *_, height, width = self.sizes.values()
        return height, width

    def shares_grid(self, other: "Raster") -> bool:
        """Whether the two are known to lie on one grid, with no need to look at their georeferencing."""
        return self is other


def check_size(label: str, bands: int, shape: tuple[int, int]) -> None:
    if bands > MAX_BANDS:
        raise SceneError(f"{label} has {bands:,} bands, and the limit is {MAX_BANDS:,}.")
    if max(shape) > MAX_SIDE or shape[0] * shape[1] > MAX_PIXELS:
        raise SceneError(
            f"{label} has {shape[0]:,} by {shape[1]:,} pixels, and the limit is {MAX_SIDE:,} a side "
            f"and {MAX_PIXELS:,} in all."
        )
