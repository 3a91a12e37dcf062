"""Lines and polygons as GeoDataFrames. Lengths and areas are in metres, or in the grid's units if it has no CRS."""

import json
import math
from numbers import Real
from typing import TYPE_CHECKING, Any

from bayesedge.execution import Progress
from bayesedge.extras import require
from bayesedge.products.result import Edges, Maps, opened
from bayesedge_core.errors import SettingsError

if TYPE_CHECKING:
    from geopandas import GeoDataFrame


def lines(
    edges: Edges,
    *,
    scene: Any = None,
    min_length: float = 0.0,
    simplify: float = 0.0,
    within: Any = None,
    crs: Any = None,
    progress: Progress | None = None,
) -> "GeoDataFrame":
    """Trace the edges as LineStrings from junction to junction, with their `length`, `probability` and `date`.

    `edges` is a result or the path of one. With `scene`, which is anything that `detect` takes, each line also has the
    mean value to its `left` and `right`. Lines shorter than `min_length` go, and those that they split are joined.
    `simplify` is how far a line may stray. `within` is the area to keep: a vector file, a GeoDataFrame, or a shapely
    polygon or (west, south, east, north) in the output's CRS. `crs` is that CRS, by default the scene's.
    """
    require("vector")
    from bayesedge.products.tracing import Tracer

    settings = _checked(min_length=min_length, simplify=simplify)
    frame = Tracer(Maps(opened(edges)), scene, min_length, simplify, within, crs).frame(progress)
    frame.attrs["product_settings"] = settings
    return frame


def polygons(
    edges: Edges,
    *,
    min_area: float | None = None,
    min_probability: float = 0.3,
    simplify: float = 0.0,
    crs: Any = None,
    progress: Progress | None = None,
) -> "GeoDataFrame":
    """Divide the evaluated area into regions, with their `area`, the mean `probability` of their outline, and `date`.

    `edges` is a result or the path of one. Two regions stay apart if the mean probability along their border reaches
    `min_probability`. One smaller than `min_area`, by default 25 pixels, joins a neighbour. `simplify` is roughly the
    size of the detail to remove from shared borders. `crs` is the output's CRS, by default the scene's.
    """
    require("vector")
    from bayesedge.products.dividing import Divider

    area = {} if min_area is None else {"min_area": min_area}
    settings = _checked(**area, min_probability=min_probability, simplify=simplify)
    if min_probability > 1:
        raise SettingsError(f"min_probability={min_probability} must be from 0 to 1.")
    frame = Divider(Maps(opened(edges)), min_area, min_probability, simplify, crs).frame(progress)
    frame.attrs["product_settings"] = settings
    return frame


def _checked(**options: Any) -> str:
    """The options as JSON."""
    for name, value in options.items():
        if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
            raise SettingsError(f"{name}={value!r} must be a number, 0 or more.")
    return json.dumps({name: float(value) for name, value in options.items()})
