"""Makes the detector that the settings name."""

from dataclasses import fields
from pkgutil import resolve_name
from typing import Any

from bayesedge.settings import Settings
from bayesedge.settings.context import ContextSettings
from bayesedge.settings.sher import SherSettings
from bayesedge.settings.window import WindowSettings
from bayesedge_core.detector import Detector
from bayesedge_core.errors import SettingsError

# By name, so that a run imports only the kernels that it uses.
_CLASSES = {
    "window": "bayesedge_core.window:Window",
    "interior": "bayesedge_core.sher:Interior",
    "boundary": "bayesedge_core.sher:Boundary",
    "gradient": "bayesedge_core.sher:Gradient",
    "context": "bayesedge_core.context:Context",
}
_PARTICULAR = frozenset({*WindowSettings.model_fields, *SherSettings.model_fields, *ContextSettings.model_fields})


def make_detector(settings: Settings) -> Detector[Any]:
    """A sensor may hold settings for several detectors, but one given directly must not be silently ignored."""
    kind = resolve_name(_CLASSES[settings.detector])
    values = {field.name: getattr(settings, field.name) for field in fields(kind)}
    if unused := sorted(settings.direct & _PARTICULAR - set(values)):
        raise SettingsError(f"{unused[0]} has no meaning for detector={settings.detector}.")
    if "prior" in values and has_prior_raster(settings):
        values["prior"] = None
    detector: Detector[Any] = kind(**values)
    return detector


def has_prior_raster(settings: Settings) -> bool:
    return not isinstance(settings.prior, float)
