"""What lines and polygons share on their way into a GeoDataFrame."""

from typing import Any

import geopandas as gpd
import numpy as np
from numpy.typing import NDArray

from bayesedge.products.result import Maps

Columns = dict[str, NDArray[Any]]


def as_frame(batches: list[list[Columns]], maps: Maps, crs: Any, product: str) -> gpd.GeoDataFrame:
    """One table from the batches of features of each map."""
    counts = [sum(batch["geometry"].size for batch in each) for each in batches]
    columns = {name: np.concatenate([batch[name] for each in batches for batch in each]) for name in batches[0][0]}
    geometry = gpd.array.GeometryArray(columns.pop("geometry"), crs)
    frame = gpd.GeoDataFrame(columns | maps.columns(counts), geometry=geometry, copy=False)
    frame.attrs = {**maps.edges.attrs, "product": product}
    return frame
