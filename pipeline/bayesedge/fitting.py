"""From scenes and settings to a model: what the user gave, and estimates of the rest."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayesedge.model import FITTED, Model
from bayesedge.sampling import Sampler, Window, physical
from bayesedge.scene import Band, Scene
from bayesedge.settings import Settings
from bayesedge.sources.naming import share_name
from bayesedge_core.blocks import Storage
from bayesedge_core.detector import Detector
from bayesedge_core.errors import SettingsError
from bayesedge_core.estimate import estimate

logger = logging.getLogger(__name__)

_PER_BAND = (*FITTED, "snr", "noise_floor", "units")
_MOSAIC_WINDOWS = 64
_LINEAR_RADAR = ("amplitude", "power")
_FAR_OUTSIDE = 10  # in widths of the physical range
_FEW_COUNTS = 2


def given_settings(settings: Settings) -> dict[str, Any]:
    """As plain data, what sets these settings apart from the shipped sensor that they extend."""
    names = (settings.model_fields_set - settings.shipped) | ({"extends"} if settings.extends else set())
    return settings.model_dump(mode="json", include=names)


def given_by_band(bands: Sequence[Band], settings: Settings) -> list[dict[str, Any]]:
    """Each band's share of the model's settings."""
    given: list[dict[str, Any]] = [{"spacing": band.spacing} if band.spacing else {} for band in bands]
    for name in _PER_BAND:
        setting = getattr(settings, name)
        if isinstance(setting, dict):
            for key, value in setting.items():
                place = _place_of(key, bands)
                if place is not None:
                    given[place][name] = value
            _check_band_names(name, setting, bands, settings)
        elif setting is not None:
            for own in given:
                own[name] = setting
    for band, own in zip(bands, given, strict=True):
        _check_units(own.pop("units", None), band)
    return given


def _check_units(units: str | None, band: Band) -> None:
    if units and band.units and units != band.units:
        raise SettingsError(
            f"The model has units={units}, but band {band.name} has {band.units}, so every contrast would be misjudged."
            " Set the scale that brings this scene to the model's units, or fit again."
        )


def _place_of(key: str, bands: Sequence[Band]) -> int | None:
    by_name = (place for place, band in enumerate(bands) if share_name([key], [band.name]))
    by_alias = (place for place, band in enumerate(bands) if share_name([key], band.aliases))
    return next(by_name, next(by_alias, None))


def _check_band_names(name: str, setting: dict[str, Any], bands: Sequence[Band], settings: Settings) -> None:
    """A sensor may know more bands than are in use, but a mapping that fits none of them is a mistake."""
    strangers = [key for key in setting if _place_of(key, bands) is None]
    is_mistake = len(strangers) == len(setting) or (name in settings.direct and not settings.bands)
    if strangers and is_mistake and name not in settings.shipped:
        names = ", ".join(band.name for band in bands)
        raise SettingsError(f"{name} is given for band {strangers[0]}, but the bands in use are {names}.")


def fit_scenes(scenes: Sequence[Scene], settings: Settings, detector: Detector[Any], needs: frozenset[str]) -> Model:
    """One model for all the scenes, with at least the fields in `needs`."""
    bands = scenes[0].bands
    given = given_by_band(bands, settings)
    is_complete = all(needs <= own.keys() | ({"noise_variance"} if _implies_noise(own) else set()) for own in given)
    surveys = []
    for scene in scenes:
        if _keys(scene) != _keys(scenes[0]) and len(scene.bands) + len(bands) > 2:
            names = [", ".join(band.name for band in each.bands) for each in (scene, scenes[0])]
            raise SettingsError(f"{scene.source} has the bands {names[0]}, but {scenes[0].source} has {names[1]}.")
        for band, first in zip(scene.bands, bands, strict=True):
            if {band.units, first.units} == {"counts", "physical"}:
                raise SettingsError(f"Only one of {scene.source} and {scenes[0].source} has a scale. Set scale.")
        surveys.append(_Survey(scene, settings, wants_windows=not is_complete))
        if len(scenes) > 1:
            surveys[-1].keep_fullest(max(_MOSAIC_WINDOWS // len(scenes), 1))
    models, blank = {}, set()
    for index, band in enumerate(bands):
        sample = _joined([physical(survey.windows, index, survey.storage[index]) for survey in surveys])
        if not is_complete and not any(map(_varies, sample)):
            blank.add(band.name)
        model = estimate(sample, given[index], needs)
        if "noise_variance" in needs and not given[index].keys() & {"noise_variance", "snr"}:
            model = replace(model, noise_variance=detector.noise(sample, model))
        models[band.name] = detector.fit(sample, model)
    findings = tuple(dict.fromkeys(finding for survey in surveys for finding in survey.findings))
    storage = dict(zip(models, surveys[0].storage, strict=True))
    # A product is read by its own sensor, and so must be the loose files that the model serves.
    sensor = {"extends": scenes[0].sensor} if scenes[0].sensor and not settings.catalogue else {}
    keys = {name: key for name, key in zip(models, _keys(scenes[0]), strict=True) if name not in blank}
    units = {band.name: band.units for band in bands if band.units}
    return Model(models, storage, given_settings(settings) | sensor, findings, keys, units)


def _keys(scene: Scene) -> list[str]:
    """What the bands are called in every scene of the sensor."""
    return [band.colour or band.name for band in scene.bands]


def _varies(window: Any) -> bool:
    return bool(np.fmax.reduce(window, None) > np.fmin.reduce(window, None))


def _implies_noise(given: dict[str, Any]) -> bool:
    return "snr" in given and "signal_variance" in given


def _joined(samples: list[Any]) -> Any:
    if len(samples) == 1:
        return samples[0]
    shape = np.max([sample.shape for sample in samples], axis=0)
    padding = [[(0, 0), *((0, gap) for gap in (shape - sample.shape)[1:])] for sample in samples]
    return np.concatenate([np.pad(*pair, constant_values=np.nan) for pair in zip(samples, padding, strict=True)])


def _median(values: Any) -> float:
    return float(np.median(values)) if len(values) else np.nan


def _is_mostly_negative(values: Any) -> bool:
    """The lowest value is left out, since it may be undeclared fill."""
    others = values[values > values.min(initial=np.inf)]
    return _median(others if len(others) else values) < 0


class _Survey:
    """A scene's sample, and what only its pixels can tell about the way it is stored."""

    def __init__(self, scene: Scene, settings: Settings, *, wants_windows: bool) -> None:
        self._scene, self._settings = scene, settings
        self.storage = [band.storage for band in scene.bands]
        self.findings: list[str] = []
        undeclared = [index for index, band in enumerate(scene.bands) if band.is_16_bit and not band.nodata_is_settled]
        is_in_doubt = any(band.counts or band.storage.radiometry in _LINEAR_RADAR for band in scene.bands)
        sampler = Sampler(scene)
        corners, windows = sampler.draw(corners=bool(undeclared), windows=wants_windows or is_in_doubt)
        self._notice_collar(corners, undeclared)
        self.windows = sampler.completed(windows, self.storage) if windows else []
        if is_in_doubt:
            self._notice_units()

    def keep_fullest(self, count: int) -> None:
        present = np.array([window.present(self.storage).sum() for window in self.windows])
        full = np.flatnonzero(present >= present.max(initial=0) / 2)
        spaced = np.unique(full[((np.arange(count) + 0.5) * len(full) / count).astype(int)]) if len(full) else full
        self.windows = [self.windows[index].copy() for index in spaced]

    def _notice_collar(self, corners: Sequence[Window], bands: Sequence[int]) -> None:
        for index in bands:
            if any(not corner.values[index].any() for corner in corners):
                self.storage[index] = replace(self.storage[index], nodata=0.0)
                self._note("A corner is filled with zeros, so 0 is read as nodata. Set nodata=none to keep it as data.")

    def _notice_units(self) -> None:
        samples = [self._values(index) for index in range(len(self.storage))]
        for index, (band, values) in enumerate(zip(self._scene.bands, samples, strict=True)):
            if band.counts and band.physical_range:
                low, high = band.physical_range
                if abs(_median(values) - (low + high) / 2) > _FAR_OUTSIDE * (high - low):
                    self.storage[index] = band.counts
                    self._note("The values lie far outside the sensor's physical range, so they are read as counts.")
            elif band.counts and _median(values % 1) > 0 and np.ptp(np.percentile(values, [5, 95])) < _FEW_COUNTS:
                self._note("The values are fractions of a count, so scale_factor is taken as applied already.")
            elif band.counts:
                self.storage[index] = band.counts
        radiometry = self.storage[0].radiometry
        # Any one band settles it for all: the co-polarised return of a town can be above 0 dB.
        if radiometry in _LINEAR_RADAR and any(map(_is_mostly_negative, samples)):
            if "radiometry" not in self._settings.shipped:
                raise SettingsError(
                    f"{self._scene.source or 'The scene'} is mostly negative, which {radiometry} cannot be. "
                    "If it is in decibels, set radiometry=db."
                )
            self.storage = [replace(storage, radiometry="db") for storage in self.storage]
            self._note("The values are mostly negative, so they are read as decibels (radiometry=db).")

    def _values(self, band: int) -> Any:
        """Some of the scaled values, less zeros, which may be fill."""
        storage: Storage = replace(self.storage[band], radiometry="additive")
        values = physical(self.windows, band, storage).ravel()
        values = values[np.abs(values) > 0]
        return values[:: len(values) // 4096 + 1]

    def _note(self, finding: str) -> None:
        if finding not in self.findings:
            self.findings.append(finding)
            logger.warning("%s: %s", self._scene.source or "The scene", finding)
