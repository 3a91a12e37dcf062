"""Settings: their schema, and the files and text that they come from."""

from bayesedge.settings.schema import Settings
from bayesedge.settings.sensors import resolve
from bayesedge.settings.text import parse_assignments, read_yaml
from bayesedge.settings.validation import validated

__all__ = ["Settings", "parse_assignments", "read_yaml", "resolve", "validated"]
