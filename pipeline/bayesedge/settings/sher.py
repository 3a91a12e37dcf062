"""The settings of Sher's detectors: interior, boundary and gradient."""

import os
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PlainSerializer, PlainValidator, ValidatorFunctionWrapHandler, WrapValidator

from bayesedge.redaction import redact
from bayesedge.settings.fields import Group, Positive
from bayesedge_core.sher.limits import MAX_DOMAINS, MAX_LEVELS, MAX_MATRIX_LEVELS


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


class _SavedStructure(tuple[tuple[float, ...], ...]):
    """A matrix that was read from a file. It is recorded by its path, being too large for a sensor file."""

    path: str


def _structure(value: Any, as_rows: ValidatorFunctionWrapHandler) -> Any:
    if isinstance(value, _SavedStructure):
        return value
    if not isinstance(value, str | os.PathLike):
        return as_rows(_plain_lists(value))
    import numpy as np

    path = Path(str(value).strip()).expanduser().absolute()
    try:
        matrix = np.lib.format.open_memmap(path, "r")
    except OSError as error:
        raise ValueError(f"it cannot be read ({error.strerror})") from None
    except ValueError:
        raise ValueError("it must be a matrix, or a .npy file that numpy.save wrote") from None
    saved = _SavedStructure(as_rows(_plain_lists(matrix)))
    saved.path = str(path)
    return saved


def _plain_lists(matrix: Any) -> Any:
    if max(getattr(matrix, "shape", ()), default=0) > MAX_MATRIX_LEVELS or getattr(matrix, "ndim", 2) != 2:
        raise ValueError(f"it must be a square matrix of at most {MAX_MATRIX_LEVELS} grey levels")
    return matrix.tolist() if hasattr(matrix, "tolist") else matrix


def _structure_as_json(rows: Any) -> Any:
    return getattr(rows, "path", rows)


Prior = Annotated[Any, PlainValidator(_prior), PlainSerializer(_prior_as_json, when_used="json")]
Share = Annotated[float, Field(ge=0, lt=1)]
Structure = Annotated[tuple[tuple[float, ...], ...], WrapValidator(_structure), PlainSerializer(_structure_as_json)]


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
