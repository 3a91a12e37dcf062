"""The settings of the window detector."""

from bayesedge.settings.fields import Group


class WindowSettings(Group):
    pass
