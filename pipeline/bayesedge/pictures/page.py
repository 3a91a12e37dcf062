"""A PNG of equal panels, laid out dot by dot so that no cell is lost to resampling."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from math import ceil
from pathlib import Path
from textwrap import shorten
from typing import Any

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesedge.outputs.staging import staged
from bayesedge.outputs.targets import Target
from bayesedge.pictures.drawing import legend_entries
from bayesedge.pictures.view import View
from bayesedge_core.errors import SettingsError

_DPI = 128  # A power of two, so that dots become inches and dots again without rounding.
_LEFT, _RIGHT, _TOP, _BOTTOM = 130, 130, 120, 125
_GAP_ACROSS, _GAP_DOWN = 24, 56
_LEAST_WIDTH = 1200
_BAR = 18
_DOTS_A_LETTER = 9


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
        self.figure = Figure((self._size[0] / _DPI, self._size[1] / _DPI), _DPI)
        self.axes = [self._add(*self._corner(panel), dots[1]) for panel in range(panels)]
        for panel, ax in enumerate(self.axes):
            ax.spines[:].set_visible(False)  # They would cover the outermost cells.
            ax.tick_params(labelsize=9, labelleft=panel % across == 0, labelbottom=panel + across >= panels)

    def label(self, panel: int, view: View, title: str) -> None:
        ax = self.axes[panel]
        ax.set_title(title, loc="left", fontsize=10, parse_math=False)
        if panel % self._across == 0:
            ax.set_ylabel(view.rows.name, fontsize=9, parse_math=False)
        if panel + self._across >= len(self.axes):
            ax.set_xlabel(view.cols.name, fontsize=9, parse_math=False)

    def add_colour_bar(self, image: Any, **options: Any) -> None:
        """Beside the last panel."""
        left, top = self._corner(len(self.axes) - 1)
        bar = self.figure.colorbar(image, self._add(left + self._dots[1] + _BAR, top, _BAR), **options)
        bar.ax.tick_params(labelsize=9)
        bar.ax.yaxis.label.set_fontsize(9)

    def save(self, path: Path, title: str, caption: str, views: list[View]) -> None:
        width, height = self._size
        left = _LEFT / width
        caption = shorten(caption, (width - _LEFT) // _DOTS_A_LETTER, placeholder=" …")
        self.figure.text(left, 1 - 38 / height, title, size=13, weight="bold", parse_math=False)
        self.figure.text(left, 1 - 66 / height, caption, size=9, color="0.3", parse_math=False)
        entries = legend_entries(views)
        options = {"frameon": False, "fontsize": 9, "handletextpad": 0.4, "columnspacing": 1.4, "borderaxespad": 0}
        self.figure.legend(handles=entries, ncols=len(entries), loc=(left, 12 / height), **options)
        self.figure.savefig(path, format="png", pil_kwargs={"compress_level": 3})

    def _corner(self, panel: int) -> tuple[int, int]:
        row, col = divmod(panel, self._across)
        return self._left + col * (self._dots[1] + _GAP_ACROSS), _TOP + row * (self._dots[0] + _GAP_DOWN)

    def _add(self, left: int, top: int, width: int) -> Axes:
        across, down = self._size
        return self.figure.add_axes(
            (left / across, 1 - (top + self._dots[0]) / down, width / across, self._dots[0] / down)
        )
