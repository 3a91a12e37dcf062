"""Precision-recall curves, reliability diagrams and side-by-side crops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import ndimage

from scripts.quality.canny import TunedCanny
from scripts.quality.cases import Case
from scripts.quality.measure import DEFAULT, Scores

_CROP = 200
_COLUMNS = 5


@dataclass(frozen=True)
class Row:
    case: Case
    canny: TunedCanny
    scores: dict[str, Scores]


def _recall_precision(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return counts[..., 0] / counts[..., 2], counts[..., 0] / np.where(counts[..., 1] > 0, counts[..., 1], np.nan)


def _precision_recall(axes: Axes, row: Row) -> None:
    axes.plot(*_recall_precision(row.canny.counts.reshape(-1, 3)), ".", color="0.75", label="Canny, each setting")
    axes.plot(*_recall_precision(row.canny.counts[row.canny.best]), "k*", label="tuned Canny")
    for detector, scores in row.scores.items():
        axes.plot(*_recall_precision(scores.counts), "o-", markevery=[DEFAULT], label=detector)


def _reliability(axes: Axes, row: Row) -> None:
    axes.plot([0, 1], [0, 1], color="0.75")
    for detector, scores in row.scores.items():
        axes.plot(*scores.reliability, ".-", label=detector)


def _panels(rows: Sequence[Row], draw: Callable[[Axes, Row], None], across: str, up: str) -> Figure:
    lines = ceil(len(rows) / _COLUMNS)
    figure = Figure((3 * _COLUMNS, 3 * lines + 0.6), layout="constrained")
    for index, row in enumerate(rows, 1):
        axes = figure.add_subplot(lines, _COLUMNS, index, title=row.case.name, xlim=(0, 1), ylim=(0, 1))
        axes.set(xlabel=across, ylabel=up)
        draw(axes, row)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=8)
    return figure


def _crops(row: Row) -> Figure:
    """The part of the first scene that has the most labelled boundary."""
    image, truth = row.case.images[0], row.case.truths[0] == 1
    density = ndimage.uniform_filter(truth.astype(np.float32), _CROP, mode="constant")
    crop = tuple(
        slice(start := max(at - _CROP // 2, 0), start + _CROP) for at in np.unravel_index(density.argmax(), truth.shape)
    )
    maps = {"truth": truth, "tuned Canny": row.canny.edges(image), **{name: s.edges for name, s in row.scores.items()}}
    grey = image[len(image) // 2][crop]
    low, high = np.nanpercentile(grey, [1, 99])
    figure = Figure((16, 4.2 * ceil((len(maps) + 1) / 4)), layout="constrained")
    for index, (name, edges) in enumerate({row.case.name: np.zeros_like(truth), **maps}.items(), 1):
        axes = figure.add_subplot(ceil((len(maps) + 1) / 4), 4, index, title=name, xticks=[], yticks=[])
        axes.imshow(grey, cmap="gray", vmin=low, vmax=high, interpolation="nearest")
        axes.imshow(edges[crop][..., None] * np.array([1, 0.3, 0, 1]), interpolation="nearest")
    return figure


def draw(rows: Sequence[Row], folder: Path) -> None:
    _panels(rows, _precision_recall, "recall", "precision").savefig(folder / "precision-recall.png")
    _panels(rows, _reliability, "stated probability", "boundary within 2 pixels").savefig(folder / "reliability.png")
    for row in rows:
        _crops(row).savefig(folder / f"crops-{'-'.join(row.case.name.replace(',', '').split())}.png")
