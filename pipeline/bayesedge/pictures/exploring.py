"""`explore`: settings chosen by eye, in a notebook."""

from typing import TYPE_CHECKING, Any

from bayesedge.extras import require
from bayesedge.pictures.trial import Trial
from bayesedge_core.errors import SettingsError

if TYPE_CHECKING:
    from bayesedge.pictures.explorer import Explorer

SIZES = (16, 1024)


def explore(scene: Any, sensor: Any = None, *, size: int = 256, **settings: Any) -> "Explorer":
    """A widget with sliders for the settings, on a movable crop that is `size` pixels wide.

    The other arguments are those of `detect`. The model is fitted to the whole scene, so the crop shows just what
    `detect` will find there. The widget's `model` serves as a sensor, and `save` writes it as a sensor file.
    """
    require("plot")
    from bayesedge.pictures.explorer import Explorer

    if not SIZES[0] <= size <= SIZES[1]:
        raise SettingsError(f"size={size} must be from {SIZES[0]} to {SIZES[1]} pixels.")
    return Explorer(Trial(scene, sensor, settings, size))
