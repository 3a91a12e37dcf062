"""One scene of a job: judge its outputs, and make those that are missing or out of date."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import rasterio
import xarray as xr
from rasterio.session import DummySession

from bayesedge.detection import detect
from bayesedge.execution import Progress
from bayesedge.jobs import marks
from bayesedge.jobs.job import EDGES, ITEM, Job
from bayesedge.jobs.plan import Planned
from bayesedge.jobs.stamps import Fingerprints
from bayesedge.outputs import open_edges, write
from bayesedge.outputs.staging import claimed
from bayesedge.outputs.targets import Target
from bayesedge.sources import open_scene
from bayesedge.sources.access import Access
from bayesedge_core.errors import SettingsError


class Maker:
    def __init__(self, job: Job, access: Access, *, overwrite: bool) -> None:
        self._job, self._access, self._overwrite = job, access, overwrite
        self._name = marks.digest(job.name)
        self.fingerprints = Fingerprints(job, access)

    def needs(self, scene: Planned) -> list[str]:
        """The kinds of output that `make` would make. Nothing is written."""
        with self._environment():
            return self._outdated(self._targets(scene), self.fingerprints.of(scene.source.given))

    def make(self, scene: Planned, progress: Progress, *, wait: bool) -> list[str]:
        """Bring the outputs up to date, and return the kinds that were not. Without `wait`, a held lock raises."""
        targets = self._targets(scene)
        with self._environment(), ExitStack() as locks:
            for target in targets.values():
                if target.path:
                    target.path.parent.mkdir(parents=True, exist_ok=True)
                locks.enter_context(claimed(target, wait=wait))
            progress(0, 1)
            # Taken before the reading, so that a file which changes meanwhile is done again by the next run.
            fingerprints = self.fingerprints.of(scene.source.given)
            outdated = self._outdated(targets, fingerprints)
            for kind in (EDGES,) if {EDGES, ITEM} & set(outdated) else ():
                self._detect(scene, marks.mark(self._name, fingerprints[kind]), progress)
            for kind in (kind for kind in outdated if kind not in (EDGES, ITEM)):
                self._derive(scene, kind, marks.mark(self._name, fingerprints[kind]), progress)
        return outdated

    @contextmanager
    def _environment(self) -> Iterator[None]:
        """GDAL's options belong to a thread, and every scene has its own."""
        with rasterio.Env(session=DummySession()):
            rasterio.env.setenv(**self._access.options)
            yield

    def _targets(self, scene: Planned) -> dict[str, Target]:
        return {kind: Target.of(output, self._job.file.storage_options) for kind, output in scene.outputs.items()}

    def _outdated(self, targets: dict[str, Target], fingerprints: dict[str, str]) -> list[str]:
        outdated = []
        for kind, target in targets.items():
            found = marks.inspect(target)
            if found and found.is_whole and found.fingerprint == fingerprints[kind]:
                continue
            if found and not (found.job == self._name or found.is_remnant or self._overwrite):
                whose = "was made by another job" if found.job else "exists, and this job did not make it"
                raise SettingsError(f"{target} {whose}. Move it, or give --overwrite (overwrite=True) to replace it.")
            outdated.append(kind)
        return outdated

    def _detect(self, scene: Planned, mark: str, progress: Progress) -> None:
        job = self._job
        edges = detect(scene.source.given, job.sensor, chunks=job.file.chunks, sign=self._access.sign, **job.given)
        self._write(edges, scene.outputs[EDGES], mark, progress, **job.file.write.model_dump())

    def _write(self, result: xr.Dataset, output: str, mark: str, progress: Progress, **options: Any) -> None:
        result.attrs = result.attrs | {marks.ATTRIBUTE: mark}
        storage = self._job.file.storage_options
        write(result, output, overwrite=True, storage_options=storage, progress=progress, **options)

    def _derive(self, scene: Planned, kind: str, mark: str, progress: Progress) -> None:
        """From the edges as they were written, so that a product is the same whenever it is made."""
        from bayesedge import products

        job, output = self._job, scene.outputs[kind]
        storage = job.file.storage_options
        edges = open_edges(scene.outputs[EDGES], chunks=job.file.chunks, storage_options=storage)
        options = getattr(job.file, kind).model_dump(exclude={"output"}, exclude_none=True)
        if kind == "frequency":
            counts = products.frequency(edges, **options)
            self._write(counts, output, mark, progress, zarr_format=job.file.write.zarr_format)
            return
        if options.pop("sides", False):
            options["scene"] = open_scene(scene.source.given, job.sensor, sign=self._access.sign, **job.given)
        if isinstance(options.get("within"), str):
            options["within"] = job.folder / Path(options["within"]).expanduser()
        frame = getattr(products, kind)(edges, progress=progress, **options)
        frame.attrs[marks.ATTRIBUTE] = mark
        products.write_vectors(frame, output, overwrite=True, storage_options=storage)
