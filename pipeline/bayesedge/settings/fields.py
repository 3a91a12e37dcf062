"""The kinds of value that settings take."""

from numbers import Integral
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, Tag

Value = TypeVar("Value")


class Group(BaseModel):
    """A group of settings. Unknown names are refused, and so are infinity and NaN."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        str_strip_whitespace=True,
        coerce_numbers_to_str=True,
        arbitrary_types_allowed=True,
        defer_build=True,
    )


def _both_axes(value: Any) -> Any:
    return value if hasattr(value, "__len__") and not isinstance(value, str) else (value, value)


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return [part for part in value.split(",") if part.strip()]
    return [int(value)] if isinstance(value, Integral) else value


Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Correlation = Annotated[float, Field(ge=0, lt=1)]
Rho = Annotated[tuple[Correlation, Correlation], BeforeValidator(_both_axes)]
Several = Annotated[tuple[Value, ...], BeforeValidator(_as_list)]
"""A list, one value, or text with commas."""
PerBand = Annotated[
    Annotated[Value, Tag("")] | Annotated[dict[str, Value], Tag("band")],
    Discriminator(lambda value: "band" if isinstance(value, dict) else ""),
]
"""One value for all bands, or a mapping from a band's name to its value."""
