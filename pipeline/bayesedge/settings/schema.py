"""The one schema behind keyword arguments, `--set`, sensor files and jobs."""

from typing import Literal

from bayesedge.settings.context import ContextSettings
from bayesedge.settings.fields import Positive, Several
from bayesedge.settings.model import ModelSettings
from bayesedge.settings.sher import SherSettings
from bayesedge.settings.source import SourceSettings
from bayesedge.settings.window import WindowSettings


class Settings(SourceSettings, ContextSettings, SherSettings, WindowSettings, ModelSettings):
    detector: Literal["window", "interior", "boundary", "gradient", "context"] = "window"
    miss_cost: Positive = 1.0
    false_alarm_cost: Positive = 1.0
    layers: Several[str] = ()
    pool: Several[str] = ("band",)

    _direct: frozenset[str] = frozenset()
    _shipped: frozenset[str] = frozenset()

    @property
    def direct(self) -> frozenset[str]:
        """The names of the settings that were given directly, and not by a sensor."""
        return self._direct

    @property
    def shipped(self) -> frozenset[str]:
        """The names of the settings that come from a shipped sensor file, and so yield to what a source declares."""
        return self._shipped
