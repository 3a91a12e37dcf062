"""Lines and polygons of a whole tile, and the memory of `frequency` over ten years of days."""

from functools import partial
from pathlib import Path

import dask.array as da
import pandas as pd
import xarray as xr

import bayesedge
from scripts.benchmark.harness import BAYESEDGE, Bench, process

SIDE = 256
YEAR, DECADE = 365, 3650


def write_days(path: Path, days: int, seed: int) -> None:
    """A result with one chunk a day, in which a tenth of the pixels are edges and a third are under cloud."""
    chance = da.random.default_rng(seed).integers(0, 30, (days, SIDE, SIDE), "uint8", chunks=(1, SIDE, SIDE))
    label = da.where(chance < 10, 255, 7 * (chance > 26)).astype("uint8")
    probability = da.where(label == 255, float("nan"), label / 7).astype("float32")
    layers = {"label": (("time", "y", "x"), label), "probability": (("time", "y", "x"), probability)}
    bayesedge.write(xr.Dataset(layers, {"time": pd.date_range("2015-01-01", periods=days)}), path)


def run(bench: Bench) -> None:
    for detector in ("window", "context"):
        edges = bench.folder / "products-edges.tif"
        process([BAYESEDGE, "detect", bench.tile(), edges, "--detector", detector, "--overwrite"])
        for product, seconds in (("lines", 60), ("polygons", 180)):
            usage = process([BAYESEDGE, product, edges, bench.folder / f"{product}.gpkg", "--overwrite"])
            work = f"`{product}` of the tile from `{detector}`, to a GeoPackage"
            bench.report(work, usage.seconds, "s", at_most=seconds)
            bench.report(f"{work}: peak memory", usage.megabytes, "MB", at_most=2000)

    usages = {}
    for days in (YEAR, DECADE):
        edges = bench.cached(f"days-{days}.zarr", partial(write_days, days=days, seed=bench.seed))
        usages[days] = process(
            [BAYESEDGE, "frequency", edges, bench.folder / "months.tif", "--by=month", "--overwrite"]
        )
    work = f"`frequency` by month of {DECADE:,} dates of {SIDE}²"
    bench.report(work, usages[DECADE].seconds, "s")
    bench.report(f"{work}: peak memory", usages[DECADE].megabytes, "MB")
    bench.report(
        f"The same over that for {YEAR} dates", usages[DECADE].megabytes / usages[YEAR].megabytes, "times", at_most=1.25
    )
