"""The kinds of scene that the network was taught to tell apart, and how it is told which one it is looking at."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

Scenery = Literal["general", "aerial", "radar"]
SCENERIES: tuple[Scenery, ...] = get_args(Scenery)
CONDITIONS = 4
CONDITION_LIMIT = 2.0  # No condition is larger, and none is negative.


def uses_level(scenery: Scenery) -> bool:
    """Whether dark and bright mean something: shade and water are dark, but a band in general can be anything."""
    return scenery != "general"


def conditions(depth: NDArray[np.floating], scenery: Scenery) -> NDArray[np.float32]:
    """The (channel, row, column) facts that pooling would lose, from how many layers are present in each cell."""
    out = np.zeros((CONDITIONS, *depth.shape), np.float32)
    out[0] = np.minimum(depth, 1)
    out[1] = 2 - 2 / np.sqrt(np.maximum(depth, 1))
    out[2], out[3] = 2 * (scenery == "aerial"), 2 * (scenery == "radar")
    return out
