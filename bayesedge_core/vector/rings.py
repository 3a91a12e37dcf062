"""The outlines of regions, along the sides of their pixels."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesedge_core.compiled import kernel
from bayesedge_core.vector.basins import OUTSIDE, Marks

# By heading (south, east, north, west): the step, and the pixel ahead and to the left of a corner.
_STEP_X, _STEP_Y = np.array([0, 1, 0, -1]), np.array([1, 0, -1, 0])
_LEFT_X, _LEFT_Y = np.array([0, 0, -1, -1]), np.array([0, -1, -1, 0])


class Rings(NamedTuple):
    """Ring i is `corners[starts[i]:starts[i + 1]]`. Region j has the rings `firsts[j]:firsts[j + 1]`, shell first."""

    corners: NDArray[np.int32]
    """(x, y) from the scene's north-west corner. A region lies to the left of its rings, with row 0 at the top."""
    starts: NDArray[np.int64]
    firsts: NDArray[np.int64]


@kernel
def _run_at(place: NDArray[np.int64], rows: NDArray[np.int64], width: int, x: int, y: int) -> int:
    """The run that holds a pixel, or -1 beyond the scene."""
    if not (0 <= x < width and 0 <= y < rows.size - 1):
        return -1
    low, high = rows[y], rows[y + 1]
    while high - low > 1:
        middle = (low + high) // 2
        if place[middle] <= y * width + x:
            low = middle
        else:
            high = middle
    return int(low)


@kernel
def _walk(
    place: Any, region: Any, rows: Any, width: int, spacing: int, order: Any, corners: Any, starts: Any, owners: Any
) -> int:
    """Go round every ring from the western side of its first run, fill the last three arrays, and count the rings."""
    walked = np.zeros(place.size + 1, np.bool_)
    rings = filled = 0
    for start in order:
        if walked[start]:
            continue
        own = region[start]
        y, x = divmod(place[start], width)
        home_x, home_y, first = x, y, filled
        heading, beside = 0, region[_run_at(place, rows, width, x - 1, y)]
        while True:
            x, y = x + _STEP_X[heading], y + _STEP_Y[heading]
            rightward = (heading + 3) % 4
            left = _run_at(place, rows, width, x + _LEFT_X[heading], y + _LEFT_Y[heading])
            right = _run_at(place, rows, width, x + _LEFT_X[rightward], y + _LEFT_Y[rightward])
            # Where a region meets itself at a corner, turning right makes two rings that touch, which is valid.
            if region[right] == own:
                heading, inner, is_corner = rightward, right, True
            elif region[left] == own:
                inner = left
                is_corner = region[right] != beside or (x if heading % 2 else y) % spacing == 0
                beside = region[right]
            else:
                heading, beside, is_corner = (heading + 1) % 4, region[left], True
                inner = _run_at(place, rows, width, x + _LEFT_X[heading], y + _LEFT_Y[heading])
            if is_corner:
                corners[filled, 0], corners[filled, 1] = x, y
                filled += 1
            if heading == 0:
                walked[inner] = True
                if x == home_x and y == home_y:
                    break
        corners[filled, 0], corners[filled, 1] = corners[first, 0], corners[first, 1]
        filled += 1
        owners[rings] = own
        rings += 1
        starts[rings] = filled
    return rings


def rings(runs: Marks, shape: tuple[int, int], spacing: int) -> Rings:
    """Neighbours get the same corners along their border, among them one at every multiple of `spacing`."""
    height, width = shape
    rows = np.searchsorted(runs.place, np.arange(height + 1) * width)
    order = np.argsort(runs.basin, kind="stable")[np.count_nonzero(runs.basin == OUTSIDE) :]
    # Each end of a run gives at most two corners to each of two regions. Pages that are never touched cost nothing.
    room = 5 * runs.place.size + 4 * height + 2 * (height + 1) * (width // spacing + 1)
    corners = np.empty((room, 2), np.int32)
    starts, owners = np.zeros(order.size + 1, np.int64), np.empty(order.size, np.int32)
    region = np.append(runs.basin, np.int32(OUTSIDE))
    count = _walk(runs.place, region, rows, width, spacing, order, corners, starts, owners)
    firsts = np.append(np.flatnonzero(np.diff(owners[:count], prepend=OUTSIDE)), count)
    return Rings(corners[: starts[count]], starts[: count + 1], firsts)
