"""A block of a result, in the form that both lines and regions start from."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesedge_core import packing
from bayesedge_core.labels import NO_EDGE, NOT_EVALUATED

CERTAIN = 250
"""The level of probability 1. Whole levels sum exactly in any order, and they are what an output file holds."""


def is_evaluated(label: NDArray[Any]) -> NDArray[np.bool_]:
    """Also right for labels that a reader has turned into floats with NaN."""
    return label < NOT_EVALUATED


def is_edge(label: NDArray[Any]) -> NDArray[np.bool_]:
    return (label > NO_EDGE) & is_evaluated(label)


def pack(label: NDArray[Any], probability: NDArray[Any]) -> NDArray[np.uint16]:
    """One array for both layers: the level of probability in the low byte, and above it whether there is an edge."""
    level = np.where(is_evaluated(label), packing.pack(probability, 1 / CERTAIN), NOT_EVALUATED)
    packed: NDArray[np.uint16] = (is_edge(label) & (level != NOT_EVALUATED)).astype(np.uint16) << 8 | level
    return packed


@dataclass(frozen=True)
class Tile:
    packed: NDArray[np.uint16]
    """What `pack` gives, with a full halo on every side. Beyond the scene it is `NOT_EVALUATED`."""
    origin: tuple[int, int]
    """The scene's row and column of the first pixel inside the halo."""
    width: int
    """The scene's width."""
    offset: float
    """How far the true edge lies to the south-east of the centre of the pixel that reports it: 0 or 0.5."""

    @property
    def edge(self) -> NDArray[np.bool_]:
        return self.packed > NOT_EVALUATED

    @property
    def level(self) -> NDArray[np.uint8]:
        return self.packed.astype(np.uint8, order="C")

    def places(self, rows: NDArray[Any], cols: NDArray[Any]) -> NDArray[np.int64]:
        """The index in the flattened scene of pixels that are counted from the first one inside the halo."""
        places: NDArray[np.int64] = (rows.astype(np.int64) + self.origin[0]) * self.width + cols + self.origin[1]
        return places


def gather(tables: list[Any]) -> list[NDArray[Any]]:
    """Join the tiles' tables column by column, sorted by the first column. `tables` is emptied to free its memory."""
    columns = list(zip(*tables, strict=True))
    tables.clear()
    order = np.argsort(np.concatenate(columns[0]), kind="stable")
    return [np.concatenate(columns.pop(0))[order] for _ in range(len(columns))]
