"""Everything between what the user names and a `Scene`."""

from bayesedge.sources.reading import aligned, as_scene, locations, open_scene

__all__ = ["aligned", "as_scene", "locations", "open_scene"]
