"""The settings that say how to read a source."""

import math
import os
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator

from bayesedge.redaction import redact
from bayesedge.settings.fields import Group, PerBand, Several
from bayesedge.settings.model import Range

NONE = "none"
"""As `nodata` or `mask`: there is none, whatever the source or the sensor says."""
ALL = "all"
"""As `bands`: every band that is not a quality layer."""
MAX_BUFFER = 1000


def _lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _not_zero(value: float) -> float:
    if value == 0:
        raise ValueError("it must not be 0")
    return value


def _nodata(value: Any) -> float | str:
    if _lower_case(value) == NONE or value is False:
        return NONE
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise ValueError("it must be a number, or none") from None
    return number if math.isfinite(number) else NONE  # NaN and infinity are always missing.


def _mask(value: Any) -> Any:
    if value is False or (isinstance(value, str) and _lower_case(value) == NONE):
        return NONE
    if isinstance(value, str | os.PathLike | int) and value is not True:
        return str(value).strip()
    if getattr(value, "ndim", 0) < 2:
        raise ValueError("it must be a quality layer's name, a raster, or none")
    return value


def _mask_as_text(value: Any) -> str:
    return redact(value) if isinstance(value, str) else "<array>"


def _box(corners: tuple[float, ...]) -> tuple[float, ...]:
    if len(corners) != 4 or corners[0] >= corners[2] or corners[1] >= corners[3]:
        raise ValueError("it must be left, bottom, right, top, with left below right and bottom below top")
    return corners


Scale = Annotated[float, AfterValidator(_not_zero)]
Nodata = Annotated[Any, PlainValidator(_nodata)]
Mask = Annotated[Any, PlainValidator(_mask), PlainSerializer(_mask_as_text, when_used="json")]


class Calibration(Group):
    """How counts become physical values, where that differs from the rest of the sensor."""

    scale: Scale = 1.0
    offset: float = 0.0


class KnownBand(Group):
    """One of a sensor's bands."""

    name: str
    common_name: str | None = None
    aliases: Several[str] = ()
    products: Several[str] = ()
    """Patterns of the product names for which this entry holds. With none, it holds for all."""
    calibration: Calibration | None = None


class Quality(Group):
    """A quality layer. A pixel is masked if it has one of `values`, one of `bits` set, or a value outside `keep`."""

    name: str
    aliases: Several[str] = ()
    values: Several[int] = ()
    bits: Several[Annotated[int, Field(ge=0, lt=32)]] = ()
    keep: Several[int] = ()
    fill: int | None = None
    """The value for "nothing was observed": masked, but not grown by the buffer."""


class SourceSettings(Group):
    extends: str | None = None
    """After `resolve`, the shipped sensor that the settings rest on."""
    description: str | None = None
    catalogue: tuple[KnownBand, ...] = ()
    default_bands: Several[str] = ()
    file_patterns: Several[str] = ()
    calibrations: dict[str, Calibration] = Field(default_factory=dict)
    """By pattern of the product's name, for products that a shipped `scale` and `offset` do not fit."""
    quality: tuple[Quality, ...] = ()
    physical_range: Range | None = None

    radiometry: Annotated[Literal["additive", "amplitude", "power", "db"], BeforeValidator(_lower_case)] = "additive"
    scale: PerBand[Scale] | None = None
    offset: PerBand[float] | None = None
    nodata: PerBand[Nodata] | None = None
    bands: Several[str] = ()
    mask: Mask | None = None
    mask_buffer: Annotated[int, Field(ge=0, le=MAX_BUFFER)] | None = None
    bounds: Annotated[Several[float], AfterValidator(_box)] | None = None
    bounds_crs: str | None = None
