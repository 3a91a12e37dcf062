"""The table of claims, the figures, and the measures that both papers' experiments use."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from scripts.yardstick.score import count_matches

GOOD_F = 0.75
"""The boundary score from which a detector counts as working."""


class Score(NamedTuple):
    recall: float
    precision: float
    f: float

    def __str__(self) -> str:
        return f"F {self.f:.2f} (recall {self.recall:.2f}, precision {self.precision:.2f})"


def score(edge_maps: Sequence[np.ndarray], truth: np.ndarray) -> Score:
    """The yardstick's boundary measure, over several noisy copies of one picture."""
    matched, found, wanted = np.sum([count_matches(edges, truth) for edges in edge_maps], axis=0)
    return Score(matched / max(wanted, 1), matched / max(found, 1), 2 * matched / max(found + wanted, 1))


def is_edge(edges: xr.Dataset) -> np.ndarray:
    return ((edges.label != 0) & edges.probability.notnull()).to_numpy()


class Report:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        print("| Claim | Measured | Holds |\n|---|---|---|")

    def claim(self, claim: str, measured: str, holds: bool | np.bool_) -> None:
        print(f"| {claim} | {measured} | {'yes' if holds else 'no'} |", flush=True)

    def figure(self, name: str, panels: Mapping[str, np.ndarray]) -> None:
        """Pictures in grey, and edge masks in black on white as the papers print them."""
        columns = 4 if len(panels) % 4 == 0 else 3
        rows = -(-len(panels) // columns)
        figure = Figure(figsize=(3.2 * columns, 3.4 * rows), layout="constrained")
        for place, (title, panel) in enumerate(panels.items(), start=1):
            axes = figure.add_subplot(rows, columns, place, xticks=[], yticks=[])
            style = {"cmap": "gray_r", "vmin": 0, "vmax": 1} if panel.dtype == bool else {"cmap": "gray"}
            axes.imshow(panel, **style)
            axes.set_title(title, fontsize=10)
        figure.savefig(self.folder / f"{name}.png", dpi=130)
