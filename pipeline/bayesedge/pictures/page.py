"""A PNG of equal panels, laid out dot by dot so that no cell is lost to resampling."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from PIL import Image

from bayesedge.outputs.quiet import ignoring
from bayesedge.outputs.staging import staged
from bayesedge.outputs.targets import Target
from bayesedge.pictures.drawing import LEGEND_STYLE, frame, legend_entries
from bayesedge.pictures.painting import PROBABILITY_COLOURS
from bayesedge.pictures.view import View
from bayesedge_core.errors import SettingsError

_DPI = 128  # A power of two, so that dots become inches and dots again without rounding.
_LEFT, _RIGHT, _TOP, _BOTTOM = 140, 130, 120, 132
_GAP_ACROSS, _GAP_DOWN = 44, 56
_LEAST_WIDTH = 1200
_BAR = 18
_DOTS_A_LETTER = 16


@contextmanager
def png(target: str | os.PathLike[str], overwrite: bool, sources: Iterable[str]) -> Iterator[Path]:
    """Where to save a picture so that it becomes the target, whole or not at all."""
    place = Target.of(target)
    if place.suffix != ".png":
        raise SettingsError(f"{place} must end in .png.")
    # The layout is measured for matplotlib's own style, whatever a matplotlibrc says.
    with staged(place, overwrite=overwrite, sources=sources) as path, style.context("default"):
        yield path


class Page:
    def __init__(self, panels: int, across: int, dots: tuple[int, int]) -> None:
        """So many panels, `across` in a row, each `dots` high and wide."""
        self._across, self._dots, down = across, dots, ceil(panels / across)
        used = _LEFT + across * (dots[1] + _GAP_ACROSS) - _GAP_ACROSS + _RIGHT
        self._size = (max(used, _LEAST_WIDTH), _TOP + down * (dots[0] + _GAP_DOWN) - _GAP_DOWN + _BOTTOM)
        self._left = _LEFT + (self._size[0] - used) // 2
        self._figure = Figure((self._size[0] / _DPI, self._size[1] / _DPI), _DPI)
        self._axes = [self._add(*self._corner(panel), dots[1]) for panel in range(panels)]
        self._bitmaps: dict[int, Image.Image] = {}
        for panel, ax in enumerate(self._axes):
            ax.spines[:].set_visible(False)
            ax.tick_params(labelsize=9, labelleft=panel % across == 0, labelbottom=panel + across >= panels)

    def fill(self, panel: int, view: View, bitmap: Image.Image, title: str) -> None:
        ax = self._axes[panel]
        frame(ax, view, *(size * view.cells.side for size in view.grey.shape))
        self._bitmaps[panel] = bitmap
        ax.set_title(title, loc="left", fontsize=10, parse_math=False)
        if panel % self._across == 0:
            ax.set_ylabel(view.rows.name, fontsize=9, parse_math=False)
        if panel + self._across >= len(self._axes):
            ax.set_xlabel(view.cols.name, fontsize=9, parse_math=False)

    def add_colour_bar(self, scale: Normalize, **options: Any) -> None:
        """Beside the last panel."""
        left, top = self._corner(len(self._axes) - 1)
        bar = self._figure.colorbar(
            ScalarMappable(scale, PROBABILITY_COLOURS), self._add(left + self._dots[1] + _BAR, top, _BAR), **options
        )
        bar.ax.tick_params(labelsize=9)
        bar.ax.yaxis.label.set_fontsize(9)

    def save(self, path: Path, title: str, caption: str, views: list[View]) -> None:
        width, height = self._size
        left = _LEFT / width
        letters = (width - _LEFT) // _DOTS_A_LETTER
        title = title if len(title) <= letters else f"{title[: letters - 1]}…"
        self._figure.text(left, 1 - 38 / height, title, size=13, weight="bold", parse_math=False)
        self._figure.text(left, 1 - 66 / height, caption, size=9, color="0.3", parse_math=False)
        entries = legend_entries(views)
        options = LEGEND_STYLE | {"fontsize": 9, "handletextpad": 0.4, "columnspacing": 1.4, "borderaxespad": 0}
        self._figure.legend(handles=entries, ncols=len(entries), loc=(left, 12 / height), **options)
        canvas: Any = FigureCanvasAgg(self._figure)
        with ignoring(UserWarning):  # of each letter that the font lacks, and draws as a box
            canvas.draw()
        page = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        for panel, bitmap in self._bitmaps.items():
            page.paste(bitmap, self._corner(panel))
        page.save(path, "png", compress_level=2)

    def _corner(self, panel: int) -> tuple[int, int]:
        row, col = divmod(panel, self._across)
        return self._left + col * (self._dots[1] + _GAP_ACROSS), _TOP + row * (self._dots[0] + _GAP_DOWN)

    def _add(self, left: int, top: int, width: int) -> Axes:
        across, down = self._size
        return self._figure.add_axes(
            (left / across, 1 - (top + self._dots[0]) / down, width / across, self._dots[0] / down)
        )
