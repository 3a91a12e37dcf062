"""The settings of the context detector."""

from bayesedge.settings.fields import Group


class ContextSettings(Group):
    pass
