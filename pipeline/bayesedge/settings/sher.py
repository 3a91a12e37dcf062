"""The settings of the sher detector."""

from bayesedge.settings.fields import Group


class SherSettings(Group):
    pass
