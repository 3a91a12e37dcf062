"""`preview`: a result as a PNG."""

import os
from collections.abc import Mapping
from math import ceil, sqrt
from typing import Any

from bayesedge.extras import require
from bayesedge.pictures.subject import MOST_MAPS, Subject
from bayesedge.products.result import Edges
from bayesedge_core.errors import SettingsError

SIZES = (100, 4096)
_SIZE = 1100
_LEEWAY = 1.35  # A map may be this much larger, if that spares it from being shown at half the size.
_WHOLE_WITH_BOUNDS = 2048
_WIDE = 1.6  # The panels of a map that is wider than this stand one above the other.


def preview(
    edges: Edges,
    target: str | os.PathLike[str],
    *,
    scene: Any = None,
    bounds: Any = None,
    bounds_crs: str | None = None,
    select: Mapping[str, Any] | None = None,
    size: int | None = None,
    overwrite: bool = False,
) -> None:
    """Save a PNG of the edges over their scene, beside their probability. It reads the result a chunk at a time.

    `edges` is a result or its path. `scene` is any source; the default is the local file that the result names, and
    False draws none. `bounds` is (left, bottom, right, top) in the result's CRS or in `bounds_crs`. `select` picks
    maps by name, such as `{"time": "2024-06"}`. `size` is the most dots along a side of one map.
    """
    require("plot")
    from bayesedge.pictures import drawing, panels
    from bayesedge.pictures.page import Page, png

    if size is not None and not SIZES[0] <= size <= SIZES[1]:
        raise SettingsError(f"size={size} must be from {SIZES[0]} to {SIZES[1]} dots.")
    subject = Subject(edges, scene, bounds, bounds_crs, select)
    places = subject.places[:MOST_MAPS]
    pairs_across = ceil(sqrt(len(places) / 2))
    room = _room(max(subject.edges.label.shape[-2:]), size, pairs_across, has_bounds=bounds is not None)
    with png(target, overwrite, subject.sources) as path:
        views = [subject.view(place, (room, room)) for place in places]
        height, width = views[0].grey.shape
        zoom = max(room // max(height, width), 1)
        across = 1 if len(views) == 1 and width > _WIDE * height else 2 * pairs_across
        page, scale = Page(2 * len(views), across, (height * zoom, width * zoom)), drawing.probability_scale(views)
        for index, (place, view) in enumerate(zip(places, views, strict=True)):
            page.fill(2 * index, view, panels.edge_panel(view, zoom), subject.title(place) or "Edges")
            page.fill(2 * index + 1, view, panels.probability_panel(view, zoom, scale.vmax or 1), "Probability")
        page.add_colour_bar(scale, **drawing.colour_bar_options(views[0], scale))
        caption = subject.caption(views[0].cells.side)
        if len(subject.places) > len(places):
            caption = f"The first {len(places)} of {len(subject.places)} maps  ·  {caption}"
        page.save(path, f"Edges of {subject.name}" if subject.name else "Edges", caption, views)


def _room(pixels: int, size: int | None, share: int, *, has_bounds: bool) -> int:
    """The most dots along a side of a map that is so many pixels long, when `share` maps divide the width."""
    if size:
        return size
    usual, most = _SIZE // share, int(_SIZE * _LEEWAY) // share
    if pixels <= most:
        return most
    return pixels if has_bounds and pixels <= _WHOLE_WITH_BOUNDS // share else usual
