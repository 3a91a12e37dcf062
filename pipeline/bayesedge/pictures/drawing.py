"""Draws views on matplotlib's axes. Users' text is never parsed as mathematics."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from bayesedge.pictures import painting
from bayesedge.pictures.view import View
from bayesedge_core import labels

_MARKS: dict[str, tuple[str, Any]] = {
    "horizontal": ("horizontal", "_"),
    "vertical": ("vertical", "|"),
    "rising": ("diagonal", [(-1, -1), (1, 1)]),
    "falling": ("diagonal", [(-1, 1), (1, -1)]),
    "unknown": ("no direction", "+"),
}
LEGEND_STYLE: dict[str, Any] = {
    "facecolor": labels.COLOURS[labels.NO_EDGE],
    "labelcolor": "white",
    "edgecolor": "none",
    "framealpha": 1,
    "borderpad": 0.6,
}
_DOTS_A_TICK = 130


def draw_edges(ax: Axes, view: View, **style: Any) -> AxesImage:
    _show(ax, view, painting.grey_colours(view.grey), offset=0)
    return _draw(ax, view, painting.edge_colours(view.shown), **style)


def draw_probability(ax: Axes, view: View, **style: Any) -> AxesImage:
    return _draw(ax, view, view.cells.probability, **{"cmap": painting.PROBABILITY_COLOURS} | style)


def probability_scale(views: Sequence[View], vmin: float | None = None, vmax: float | None = None) -> Normalize:
    """From 0 to 1, or for means over cells to what the busiest reach, since a thin edge is a small part of its cell."""
    if vmax is None and views[0].cells.side > 1:
        means = np.concatenate([view.cells.probability[view.cells.evaluated > 0.5] for view in views])
        vmax = max(float(np.quantile(means, 0.99)) if means.size else 0, 1 / views[0].cells.side)
    return Normalize(vmin or 0, 1 if vmax is None else vmax)


def colour_bar_options(view: View, scale: Normalize) -> dict[str, Any]:
    side = view.cells.side
    label = "probability of an edge" if side == 1 else f"mean probability over {side} × {side} pixels"
    return {"label": label, "extend": "max" if (scale.vmax or 0) < 1 else "neither"}


def legend_entries(views: Sequence[View]) -> list[Artist]:
    """The directions that occur, each as a stroke that runs the way it does in the picture."""
    entries: list[Artist] = []
    for index, (direction, colour) in enumerate(painting.COLOURS.items()):
        if any(view.shown.counts[index].any() for view in views):
            name, mark = _MARKS[direction]
            entries.append(Line2D([], [], color=colour, linestyle="", marker=mark, ms=11, mew=3, label=name))
    ground, stripes = painting.STRIPES
    return [*entries, Patch(facecolor=ground, edgecolor=stripes, hatch="////", label="not evaluated")]


def label_axes(ax: Axes, view: View, title: str) -> None:
    ax.set_xlabel(view.cols.name, parse_math=False)
    ax.set_ylabel(view.rows.name, parse_math=False)
    ax.set_title(title, parse_math=False)


def frame(ax: Axes, view: View, height: int, width: int) -> None:
    """Span so many pixels, with uncrowded ticks. As in xarray, map coordinates grow upwards and to the right."""
    ax.set_xlim(*sorted([view.cols.at(0), view.cols.at(width)]))
    ax.set_ylim(*sorted([view.rows.at(0), view.rows.at(height)], reverse=not view.rows.is_map))
    for axis, dots in ((ax.xaxis, ax.bbox.width), (ax.yaxis, ax.bbox.height)):
        axis.set_major_locator(MaxNLocator(max(int(dots / _DOTS_A_TICK), 2), steps=[1, 2, 5, 10]))
    ax.ticklabel_format(useOffset=False, style="plain")


def _draw(ax: Axes, view: View, image: Any, **style: Any) -> AxesImage:
    drawn = _show(ax, view, image, view.offset, **style)
    zoom = max(int(min(ax.bbox.height / len(view.grey), ax.bbox.width / view.grey.shape[1])), 1)
    _show(ax, view, painting.gap_colours(view.cells, zoom), view.offset, zorder=drawn.get_zorder())
    frame(ax, view, view.rows.size, view.cols.size)
    return drawn


def _show(ax: Axes, view: View, image: Any, offset: float, **style: Any) -> AxesImage:
    height, width = (size * view.cells.side + offset for size in view.grey.shape)
    extent = (view.cols.at(offset), view.cols.at(width), view.rows.at(height), view.rows.at(offset))
    defaults: dict[str, Any] = {"interpolation": "antialiased", "aspect": abs(view.cols.step / view.rows.step)}
    return ax.imshow(image, extent=extent, origin="upper", **defaults | style)
