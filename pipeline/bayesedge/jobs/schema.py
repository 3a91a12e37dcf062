"""What a job file may hold."""

from typing import Annotated, Any, Literal

from dask.utils import parse_bytes
from pydantic import BeforeValidator, Discriminator, Field, Tag, field_validator, model_validator

from bayesedge.settings.fields import Group, NonNegative, Several

MAX_IN_FLIGHT = 256

Text = Annotated[str, Field(min_length=1)]
Box = tuple[float, float, float, float]


class Search(Group):
    """A search of a STAC API."""

    stac: Text
    collections: Annotated[Several[Text], Field(min_length=1)]
    bbox: Box | None = None
    intersects: dict[str, Any] | None = None
    datetime: Text | None = None
    last_days: Annotated[float, Field(gt=0, le=36500)] | None = None
    query: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _one_area_and_period(self) -> "Search":
        if self.bbox and self.intersects:
            raise ValueError("give either bbox or intersects")
        if self.datetime and self.last_days:
            raise ValueError("give either datetime or last_days")
        if not self.stac.startswith(("http://", "https://")):
            raise ValueError("stac must be the URL of a STAC API")
        return self


class Product(Group):
    output: Text

    @model_validator(mode="before")
    @classmethod
    def _template_alone(cls, value: Any) -> Any:
        return {"output": value} if isinstance(value, str) else value


class Lines(Product):
    min_length: NonNegative | None = None
    simplify: NonNegative | None = None
    within: Box | Text | None = None
    crs: Text | None = None
    sides: bool = False


class Polygons(Product):
    min_area: NonNegative | None = None
    min_probability: Annotated[float, Field(ge=0, le=1)] | None = None
    simplify: NonNegative | None = None
    crs: Text | None = None


class Frequency(Product):
    dim: Text = "time"
    by: Literal["month", "season", "year"] | None = None


class Write(Group):
    """The options of `write`."""

    float32: bool = False
    zarr_format: Literal[2, 3] = 2
    creation_options: dict[str, str | int] = Field(default_factory=dict)
    stac: bool = False


def _listed(sources: Any) -> Any:
    return [sources] if isinstance(sources, str | dict) else sources


def _kind(source: Any) -> str:
    if isinstance(source, dict):
        return "(stac)" if "type" in source or "assets" in source else "(search)"
    return "(bands)" if isinstance(source, list | tuple) else "(path)"


Entry = Annotated[
    Annotated[Text, Tag("(path)")]
    | Annotated[list[Text], Field(min_length=1), Tag("(bands)")]
    | Annotated[Search, Tag("(search)")]
    | Annotated[dict[str, Any], Tag("(stac)")],
    Discriminator(_kind),
]


class JobFile(Group):
    sources: Annotated[list[Entry], Field(min_length=1), BeforeValidator(_listed)]
    output: Text
    name: Text | None = None
    sensor: Any = None
    settings: dict[str, Any] = Field(default_factory=dict)
    write: Write = Field(default_factory=Write)
    lines: Lines | None = None
    polygons: Polygons | None = None
    frequency: Frequency | None = None
    scheduler: Text | None = None
    chunks: Annotated[int, Field(ge=1)] | None = None
    in_flight: Annotated[int, Field(ge=1, le=MAX_IN_FLIGHT)] | None = None
    gdal: dict[str, bool | int | str] = Field(default_factory=dict)
    storage_options: dict[str, Any] = Field(default_factory=dict)

    @field_validator("gdal")
    @classmethod
    def _cache_in_bytes(cls, options: dict[str, Any]) -> dict[str, Any]:
        """rasterio takes GDAL_CACHEMAX as bytes, where GDAL's users write megabytes."""
        options = {key.upper(): value for key, value in options.items()}
        if (size := options.get("GDAL_CACHEMAX")) is not None:
            is_megabytes = str(size).isdecimal() and int(size) < 100_000
            options["GDAL_CACHEMAX"] = int(size) << 20 if is_megabytes else parse_bytes(str(size))
        return options

    @field_validator("settings", "write", "gdal", "storage_options", mode="before")
    @classmethod
    def _left_empty(cls, value: Any) -> Any:
        return {} if value is None else value
