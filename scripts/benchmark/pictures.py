"""A preview of a whole tile, and how quickly `explore` answers its sliders."""

import time
from statistics import median
from typing import Any

import bayesedge
from scripts.benchmark.harness import BAYESEDGE, Bench, process

_MOVES = 5


def run(bench: Bench) -> None:
    tile = bench.tile()
    for form, suffix in (("COG", ".tif"), ("Zarr", ".zarr")):
        edges = bench.folder / f"pictures-edges{suffix}"
        bayesedge.write(bayesedge.detect(tile), edges, overwrite=True)
        command = [BAYESEDGE, "preview", "--overwrite", edges, bench.folder / "pictures.png"]
        usage = process(command)
        bench.report(f"Preview of the tile over its scene, from {form}", usage.seconds, "s", at_most=5)
        bench.report(f"Preview from {form}: peak memory", usage.megabytes, "MB", at_most=500)

    explorer = bayesedge.explore(tile)
    for detector in explorer.controls["detector"].options:
        explorer.controls["detector"].value = detector
        controls = explorer.controls
        times = [
            _redraw(controls[name]) for name in ("delta", "noise", "miss_cost", "prior", "row") if name in controls
        ]
        bench.report(f"explore, {detector}: redraw after its slowest slider", max(times), "s", at_most=0.2)


def _redraw(slider: Any) -> float:
    """The median time from a new value to a new PNG."""
    start, times = slider.value, []
    for move in range(1, _MOVES + 1):
        began = time.perf_counter()
        slider.value = type(start)(start * (1 + 0.1 * move))
        times.append(time.perf_counter() - began)
    slider.value = start
    return median(times)
