"""What is paid before the first pixel: imports, compiling, and the fixed cost of a call."""

import shutil
import sys
import tempfile

import numpy as np
import xarray as xr

import bayesedge
from scripts.benchmark.files import in_turn
from scripts.benchmark.harness import BAYESEDGE, Bench, process, race
from scripts.yardstick import scenes


def run(bench: Bench) -> None:
    scratch, small = bench.folder / "startup", bench.tile(256)
    detect = [BAYESEDGE, "detect", small, scratch / "edges.tif", "--overwrite"]
    commands = {"xarray": [sys.executable, "-c", "import xarray"], "help": [BAYESEDGE, "--help"], "chip": detect}
    usage = in_turn(commands, scratch, rounds=7)
    bench.report(
        "`--help` against `import xarray`", usage["help"].seconds / usage["xarray"].seconds, "times", at_most=1.5
    )
    bench.report("A 256² file to a COG, whole process", usage["chip"].seconds, "s")

    detect[2] = bench.tile(2048)  # Large enough for overviews, whose kernels count too.
    with tempfile.TemporaryDirectory() as empty:
        cold, warm = (process(detect, {"NUMBA_CACHE_DIR": empty}).seconds for _ in range(2))
    bench.report("First run, compiling", cold - warm, "s extra", at_most=10)
    shutil.rmtree(scratch)

    chip = scenes.simulate(scenes.SUITE["clean"], bench.seed, 256)[0][0].astype(np.uint16)
    # A new chip every time, so that no table is found in a cache.
    chips = (chip + np.random.default_rng(seed).integers(0, 9, chip.shape, np.uint16) for seed in range(200))
    fresh = iter(list(chips))
    calls = {
        "function": lambda: bayesedge.detect(next(fresh)),
        "accessor": lambda: xr.DataArray(next(fresh), dims=("y", "x")).bayesedge.detect(),
        "from a file": lambda: bayesedge.detect(small).compute(),
        "the fit alone": lambda: bayesedge.fit(next(fresh)),
    }
    for name, seconds in race(calls, 30).items():
        bar = 10 if name in ("function", "accessor") else None
        bench.report(f"A 256² chip, fit included: {name}", seconds * 1e3, "ms", at_most=bar)
    tile = bench.tile()
    bench.report("The fit of a whole tile, reading included", race({"": lambda: bayesedge.fit(tile)})[""] * 1e3, "ms")
