"""The main job, file to file: whole processes, with the rivals and the codecs alone taking turns with ours."""

import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median

import rasterio
import zstandard

from scripts.benchmark.harness import BAYESEDGE, TILE_SIZE, Bench, Usage, process, race
from scripts.yardstick import peers

_FUNCTIONS = "import sys, bayesedge; bayesedge.write(bayesedge.detect(sys.argv[1]), sys.argv[2])"
_ACCESSOR = "import sys, bayesedge; bayesedge.open_scene(sys.argv[1]).bayesedge.detect().bayesedge.write(sys.argv[2])"


def run(bench: Bench) -> None:
    tile, scratch = bench.tile(), bench.folder / "files"
    cog, store = scratch / "edges.tif", scratch / "edges.zarr"
    ours = {
        "COG, command": [BAYESEDGE, "detect", tile, cog],
        "Zarr, command": [BAYESEDGE, "detect", tile, store],
        "COG, functions": [sys.executable, "-c", _FUNCTIONS, tile, cog],
        "COG, accessor": [sys.executable, "-c", _ACCESSOR, tile, cog],
        "COG, command on a local cluster": [BAYESEDGE, "detect", tile, cog, "--scheduler", "local"],
    }
    rivals = {name: [sys.executable, peers.__file__, name, tile, cog] for name in ("opencv", "dask-image")}
    usage = in_turn(rivals | ours, scratch, rounds=3)
    fastest = min(usage[name].seconds for name in rivals)
    for name, each in usage.items():
        bench.report(f"Tile, {name}", each.seconds, "s")
        if "cluster" not in name:  # There the memory is spread over several processes.
            bench.report(f"Tile, {name}: peak memory", each.megabytes, "MB", at_most=500 if name in ours else None)
        if name in ours:
            bar = 2 if name.endswith("command") else None
            bench.report(f"Tile, {name}: against the faster rival", fastest / each.seconds, "times", at_least=bar)

    large = bench.tile(round(TILE_SIZE * 10**0.5))
    pair = in_turn({"large": [BAYESEDGE, "detect", large, cog], "tile": ours["COG, command"]}, scratch, rounds=1)
    bench.report("Ten times the pixels: time", pair["large"].seconds / pair["tile"].seconds, "times", at_most=11)
    growth = pair["large"].megabytes / pair["tile"].megabytes
    bench.report("Ten times the pixels: peak memory", growth, "times", at_most=1.25)
    _floor(bench, tile, cog)
    shutil.rmtree(scratch)


def in_turn(commands: Mapping[str, Sequence[object]], scratch: Path, rounds: int) -> dict[str, Usage]:
    """Each command's median time and greatest memory, after a round that warms the caches."""
    runs: dict[str, list[Usage]] = {name: [] for name in commands}
    for _ in range(rounds + 1):
        for name, command in commands.items():
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            runs[name].append(process(command))
    return {
        name: Usage(median(run.seconds for run in each[1:]), max(run.megabytes for run in each[1:]))
        for name, each in runs.items()
    }


def _floor(bench: Bench, tile: Path, cog: Path) -> None:
    """Decoding the input, and encoding what we wrote at plain ZSTD level 1, on one core."""
    tiles = []
    with rasterio.open(cog) as output:
        levels = [{}, *({"overview_level": level} for level in range(len(output.overviews(1))))]
    for level in levels:
        with rasterio.open(cog, **level) as output:
            tiles += [band for _, window in output.block_windows() for band in output.read(window=window)]
    compress = zstandard.ZstdCompressor(1).compress

    def decode() -> None:
        for _, window in windows:
            with rasterio.open(tile) as scene:
                scene.read(window=window)

    with rasterio.open(tile) as scene:
        windows = list(scene.block_windows())
    seconds = race({"decoding the input": decode, "encoding the output": lambda: [compress(t) for t in tiles]}, 2)
    for name, taken in seconds.items():
        bench.report(f"Floor on one core: {name}", taken, "s")
    size = cog.stat().st_size / sum(len(compress(each)) for each in tiles)
    bench.report("Output size against ZSTD level 1", size, "times", at_most=1.1)
