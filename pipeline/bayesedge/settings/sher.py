"""The settings of Sher's detectors: interior, boundary and gradient."""

import os
from numbers import Real
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator

from bayesedge.redaction import redact
from bayesedge.settings.fields import Group, Positive

MAX_LEVELS = 65536
MAX_DOMAINS = 32


def _prior(value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        try:
            value = float(str(value))
        except ValueError:
            return str(value).strip()
    if getattr(value, "ndim", 0) >= 2:
        return value
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise ValueError("it must be a number above 0 and below 1, or a raster on the scene's grid")
    return float(value)


def _prior_as_json(value: Any) -> float | str:
    return value if isinstance(value, float) else redact(value) if isinstance(value, str) else "<array>"


def _plain_lists(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


Prior = Annotated[Any, PlainValidator(_prior), PlainSerializer(_prior_as_json, when_used="json")]
Share = Annotated[float, Field(ge=0, lt=1)]
Structure = Annotated[tuple[tuple[float, ...], ...], BeforeValidator(_plain_lists)]


class Domain(Group):
    """One of the alternatives in a mixture. What it leaves unset follows the settings outside the mixture."""

    weight: Positive = 1.0
    detector: Literal["interior", "boundary", "gradient"] | None = None
    noise_variance: Positive | None = None
    noise_structure: Structure | None = None
    replacement: Share | None = None


class SherSettings(Group):
    prior: Prior = 0.1
    levels: Annotated[int, Field(ge=2, le=MAX_LEVELS)] | None = None
    grey_levels: Literal["uniform", "histogram"] = "uniform"
    replacement: Share = 0.0
    noise_structure: Structure | None = None
    mixture: Annotated[tuple[Domain, ...], Field(max_length=MAX_DOMAINS)] = ()
