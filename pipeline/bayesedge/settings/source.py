"""The settings that say how to read a source."""

from typing import Literal

from bayesedge.settings.fields import Group


class SourceSettings(Group):
    radiometry: Literal["additive", "amplitude", "power", "db"] = "additive"
