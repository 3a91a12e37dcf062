"""The failures that a user can act on. Each message is one line that names the cause."""


class BayesedgeError(Exception):
    """Base of every error that bayesedge raises on purpose."""

    exit_status = 1


class SceneError(BayesedgeError, OSError):
    """A scene could not be read, or an output could not be written."""


class SettingsError(BayesedgeError, ValueError):
    """Wrong usage or settings, a choice left open, or a target that may not be replaced."""

    exit_status = 2
