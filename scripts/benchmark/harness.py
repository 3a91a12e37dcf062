"""What every section of the benchmark uses: inputs, clocks and the table of results."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scripts.yardstick import scenes

BAYESEDGE = str(Path(sys.executable).with_name("bayesedge"))
TILE_SIZE = 10980

# A child inherits its parent's peak memory, so a small process in between starts the command and measures it.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass(frozen=True)
class Usage:
    seconds: float
    megabytes: float


@dataclass
class Bench:
    folder: Path
    seed: int = 0
    missed: list[str] = field(default_factory=list)

    def cached(self, name: str, make: Callable[[Path], object]) -> Path:
        """An input in the benchmark's folder, made on first use."""
        path = self.folder / f"seed{self.seed}-{name}"
        if not path.exists():
            partial = path.with_name(f"partial-{os.getpid()}-{path.name}")
            make(partial)
            partial.rename(path)
        return path

    def tile(self, size: int = TILE_SIZE) -> Path:
        """The yardstick's Sentinel-2-like tile."""
        return self.cached(f"tile-{size}.tif", lambda path: scenes.write_timing_tile(path, size, self.seed))

    def report(
        self, work: str, figure: float, unit: str, *, at_least: float | None = None, at_most: float | None = None
    ) -> None:
        """Print one row of the table, and remember a bar that was missed."""
        met = (at_least is None or figure >= at_least) and (at_most is None or figure <= at_most)
        bar = f"≥ {at_least:.3g}" if at_least is not None else f"≤ {at_most:g}" if at_most is not None else ""
        shown = f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"
        print(f"| {work} | {shown} {unit} | {bar}{'' if met else ' MISSED'} |", flush=True)
        if not met:
            self.missed.append(work)


def race(runners: Mapping[str, Callable[[], object]], rounds: int = 7) -> dict[str, float]:
    """Each runner's best time in seconds. They take turns, after one round that warms them up."""
    times: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(rounds + 1):
        for name, runner in runners.items():
            start = time.perf_counter()
            runner()
            times[name].append(time.perf_counter() - start)
    return {name: min(taken[1:]) for name, taken in times.items()}


def process(command: Sequence[object], env: Mapping[str, str] | None = None) -> Usage:
    """The wall time and peak memory of a whole process."""
    measured = [sys.executable, "-c", _MEASURE, *map(str, command)]
    output = subprocess.run(measured, check=True, stdout=subprocess.PIPE, env={**os.environ, **(env or {})}).stdout
    seconds, peak = map(float, output.split())
    return Usage(seconds, peak / 1e6 if sys.platform == "darwin" else peak * 1024 / 1e6)
