"""Pictures of results, and ways to choose settings by eye. matplotlib and ipywidgets are imported on first use."""

from bayesedge.pictures.contact import sheet
from bayesedge.pictures.exploring import explore
from bayesedge.pictures.plotting import plot
from bayesedge.pictures.previewing import preview

__all__ = ["explore", "plot", "preview", "sheet"]
