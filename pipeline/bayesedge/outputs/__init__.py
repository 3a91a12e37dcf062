"""Results on disk: writing them whole or not at all, and opening them again."""

from bayesedge.outputs.reopening import open_edges
from bayesedge.outputs.writing import write

__all__ = ["open_edges", "write"]
