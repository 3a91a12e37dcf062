"""The fault trials at full size. Nothing is timed: each row counts the faults that a job came through unharmed."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from scripts.benchmark.harness import Bench
from tests.jobs import trials
from tests.jobs.rig import Cluster

KILLS = 20


def run(bench: Bench) -> None:
    for name, suffix in (("COG", ".tif"), ("Zarr", ".zarr")):
        _trial(
            bench,
            f"`kill -9` at random moments, {name}",
            "kills",
            KILLS,
            trials.kills,
            suffix,
            count=KILLS,
            scenes=6,
            side=2048,
            seed=bench.seed,
        )
        _trial(bench, f"A full disk, {name}", "times", 1, trials.full_disk, suffix, side=4096)
    _trial(bench, "Workers killed mid-scene, with new ones joining late", "workers", 2, _lost_workers)
    _trial(
        bench, "A server that fails a tenth of its requests", "scenes", 8, trials.failing_server, scenes=8, side=1024
    )


def _trial(
    bench: Bench, work: str, unit: str, bar: int, trial: Callable[..., int], *args: object, **sizes: int
) -> None:
    """A trial raises if a fault did harm."""
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        bench.report(work, trial(Path(folder), *args, **sizes), unit, at_least=bar)


def _lost_workers(folder: Path) -> int:
    with Cluster(folder) as cluster:
        cluster.add(2)
        return trials.lost_workers(cluster, folder, side=6144, chunks=256)
