"""A job, read and checked: all that can be found wrong without looking at a scene."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bayesedge.detectors import make_detector
from bayesedge.extras import require
from bayesedge.jobs.schema import JobFile
from bayesedge.jobs.templates import Template
from bayesedge.outputs.geotiff import CreationOptions
from bayesedge.outputs.targets import Target
from bayesedge.settings import Settings, read_yaml, resolve, validated
from bayesedge.settings.sensors import anchored, shipped_name
from bayesedge_core.errors import SettingsError

EDGES, ITEM = "edges", "stac"

_RASTERS = (".tif", ".tiff", ".zarr")
_VECTORS = (".gpkg", ".parquet", ".geoparquet", ".fgb", ".geojson")
_SUFFIXES = {EDGES: _RASTERS, "lines": _VECTORS, "polygons": _VECTORS, "frequency": _RASTERS}


@dataclass(frozen=True)
class Job:
    file: JobFile
    path: Path | None
    folder: Path
    """Where its relative paths start."""
    sensor: Any
    given: dict[str, Any]
    """The settings that it gives directly."""
    settings: Settings
    templates: dict[str, Template]
    """By kind of output, the edges first."""

    @classmethod
    def load(cls, job: str | os.PathLike[str] | Mapping[str, Any]) -> "Job":
        path = None if isinstance(job, Mapping) else Path(os.path.normpath(Path(job).expanduser().absolute()))
        folder = path.parent if path else Path.cwd()
        content = {key: _plain(value) for key, value in (job if isinstance(job, Mapping) else read_yaml(job)).items()}
        if misplaced := sorted(content.keys() & Settings.model_fields.keys()):
            raise SettingsError(f"{path or 'The job'}: {misplaced[0]} belongs under `settings:`.")
        file = validated(JobFile, content, str(path) if path else None)
        try:
            sensor, given = _sensor(file.sensor, folder), _settings(file.settings, folder)
            settings = resolve(sensor, **given)
            make_detector(settings)
            return cls(file, path, folder, sensor, given, settings, _templates(file, folder))
        except SettingsError as error:
            raise SettingsError(f"{path}: {error}" if path else str(error)) from None

    @property
    def name(self) -> str:
        """What tells its outputs from another job's. It holds when the job file and its outputs move together."""
        root = self.templates[EDGES].root
        if self.file.name or not self.path:
            return self.file.name or self.file.output
        path = self.path.resolve()
        return str(path) if "://" in root else os.path.relpath(path, Path(root).resolve())


def _plain(value: Any) -> Any:
    """Paths as text, and pystac's objects as their JSON."""
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if type(value).__module__.startswith("pystac."):
        return value.to_dict(transform_hrefs=False)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _sensor(sensor: Any, folder: Path) -> Any:
    if isinstance(sensor, dict):
        return _settings(sensor, folder)
    if isinstance(sensor, str) and not shipped_name(sensor):
        beside = folder / Path(sensor.strip()).expanduser()
        return str(beside) if beside.suffix or os.path.lexists(beside) else sensor
    return sensor


def _settings(given: dict[str, Any], folder: Path) -> dict[str, Any]:
    return anchored(given, folder) | ({"extends": _sensor(given["extends"], folder)} if "extends" in given else {})


def _templates(file: JobFile, folder: Path) -> dict[str, Template]:
    templates = {}
    for kind, suffixes in _SUFFIXES.items():
        if section := file if kind == EDGES else getattr(file, kind):
            template = templates[kind] = Template(section.output, folder)
            if template.suffix not in suffixes:
                raise SettingsError(f"The output {template} must end in one of {', '.join(suffixes)}.")
            Target.of(f"{template.root}/", file.storage_options)
            if suffixes is _VECTORS:
                require("vector")
    suffix = templates[EDGES].suffix
    CreationOptions.parse(file.write.creation_options)
    if file.write.creation_options and suffix == ".zarr":
        raise SettingsError(f"Creation options are for GeoTIFF, and {templates[EDGES]} is a Zarr store.")
    if file.write.stac:
        templates[ITEM] = Template(f"{file.output.rstrip('/')[: -len(suffix)]}.json", folder)
    return templates
