"""Other kinds of file than the timing tile, each against the floor of decoding it with rasterio alone."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import rasterio
import xarray as xr
from numpy.typing import NDArray
from rasterio.transform import from_origin

import bayesedge
from scripts.benchmark.harness import Bench, process, race
from scripts.yardstick import scenes

_TILED = {"tiled": True, "blockxsize": 512, "blockysize": 512, "compress": "deflate", "zlevel": 1}
_STRIPED = {"blockysize": 1, "compress": "deflate", "zlevel": 1}
_JPEG_2000 = {"driver": "JP2OpenJPEG", "reversible": "YES", "quality": 100, "blockxsize": 1024, "blockysize": 1024}
_SIDE = 6144
_DETECT = "import sys, bayesedge; bayesedge.write(bayesedge.detect(sys.argv[1]), sys.argv[2], overwrite=True)"


def run(bench: Bench) -> None:
    def raster(name: str, pixels: Callable[[], NDArray[Any]], profile: dict[str, Any]) -> Path:
        return bench.cached(name, lambda path: _save(path, pixels(), profile))

    counts = partial(_counts, bench.seed)
    tiled = raster("tiled.tif", lambda: counts(1, _SIDE), _TILED)
    striped = raster("striped.tif", lambda: counts(1, _SIDE), _STRIPED)
    inputs = {
        "13 bands of 2048²": raster("13-bands.tif", lambda: counts(13, 2048), _TILED),
        "50 dates of 1024² in Zarr": bench.cached("cube.zarr", lambda path: _save_cube(path, counts(50, 1024))),
        "float32, 4096²": raster("float32.tif", lambda: counts(1, 4096) / np.float32(10000), _TILED),
        f"Striped, {_SIDE}²": striped,
        "JPEG 2000, 3072²": raster("band.jp2", lambda: counts(1, 3072), _JPEG_2000),
        f"Nine tenths nodata, {_SIDE}²": raster("sliver.tif", lambda: _sliver(counts(1, _SIDE)), _TILED),
    }
    target = bench.folder / "readers-edges.tif"
    for name, source in inputs.items():
        output = target.with_suffix(".zarr") if source.suffix == ".zarr" else target
        times = race({"ours": partial(_detect, source, output), "floor": partial(_decode, source)}, rounds=2)
        bench.report(f"{name}: detect and write", times["ours"], "s")
        bench.report(f"{name}: over decoding alone", times["ours"] / times["floor"], "times")

    before = _bytes_read()
    _detect(striped, target)
    passes = (_bytes_read() - before - target.stat().st_size) / striped.stat().st_size  # The writer reads its spool.
    bench.report("A striped file is read", passes, "times", at_most=1.5)
    peaks = [process([sys.executable, "-c", _DETECT, source, target]).megabytes for source in (striped, tiled)]
    bench.report("Peak memory, striped over tiled", peaks[0] / peaks[1], "times", at_most=1.25)


def _detect(source: Path, target: Path) -> None:
    bayesedge.write(bayesedge.detect(source), target, overwrite=True)


def _decode(source: Path) -> None:
    """Read every pixel once, on as many threads as there are cores."""
    name = f'ZARR:"{source}":/nir' if source.suffix == ".zarr" else source
    with rasterio.open(name) as file:
        height, width, step = file.height, file.width, max(file.block_shapes[0][0], 512)

    def read(top: int) -> None:
        with rasterio.Env(GDAL_NUM_THREADS=1), rasterio.open(name) as file:
            file.read(window=((top, min(top + step, height)), (0, width)))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(read, range(0, height, step)))


def _bytes_read() -> int:
    return int(psutil.Process().io_counters().read_chars)


def _counts(seed: int, layers: int, side: int) -> NDArray[np.uint16]:
    rng = np.random.default_rng(seed)
    clean = np.tile(scenes.simulate(scenes.Recipe(snr=np.inf), seed, 1024)[0][0], (side // 1024,) * 2)
    noise = (rng.standard_normal(clean.shape, np.float32) * scenes.CONTRAST / 10 for _ in range(layers))
    return np.stack([(clean + each).astype(np.uint16) for each in noise])


def _sliver(counts: NDArray[np.uint16]) -> NDArray[np.uint16]:
    counts[..., counts.shape[-1] // 10 :] = 0
    return counts


def _save(path: Path, pixels: NDArray[Any], profile: dict[str, Any]) -> None:
    count, height, width = pixels.shape
    grid = {"crs": "EPSG:32633", "transform": from_origin(399960, 5100000, 10, 10)}
    profile = profile if "driver" in profile else {"driver": "GTiff", "nodata": 0, **profile}
    with rasterio.open(
        path, "w", count=count, height=height, width=width, dtype=pixels.dtype, **grid, **profile
    ) as file:
        file.write(pixels)


def _save_cube(path: Path, pixels: NDArray[Any]) -> None:
    dates, height, width = pixels.shape
    coords = {"time": np.arange(dates), "y": -10.0 * np.arange(height), "x": 10.0 * np.arange(width)}
    cube = xr.Dataset({"nir": (("time", "y", "x"), pixels)}, coords)
    cube.to_zarr(path, zarr_format=2, encoding={"nir": {"chunks": (1, 512, 512)}})
