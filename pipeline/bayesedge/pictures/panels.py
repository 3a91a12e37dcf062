"""Views as bitmaps in which every cell is a whole number of dots.

matplotlib resamples images as floats, which takes more time and memory than reading a whole tile does.
"""

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageOps

from bayesedge.pictures import painting
from bayesedge.pictures.view import View


def edge_panel(view: View, zoom: int) -> Image.Image:
    return _panel(view, painting.edge_colours(view.shown), zoom)


def probability_panel(view: View, zoom: int, most: float = 1.0) -> Image.Image:
    colours = colormaps[painting.PROBABILITY_COLOURS](np.arange(256), bytes=True)
    return _panel(view, painting.probability_colours(view.cells, colours, most), zoom)


def _panel(view: View, colours: painting.Image, zoom: int) -> Image.Image:
    """The scene, under the colours and the stripes. Those move by the detector's offset, to where the edges lie."""
    stripes = Image.fromarray(painting.gap_colours(view.cells, zoom))
    panel, layer = (
        Image.fromarray(each).resize(stripes.size, Image.Resampling.NEAREST)
        for each in (painting.grey_colours(view.grey), colours)
    )
    shift = int(view.offset * zoom / view.cells.side)
    for each in (layer, stripes):
        panel.paste(each, (shift, shift), each)
    panel = ImageOps.flip(panel) if view.is_upside_down else panel
    return ImageOps.mirror(panel) if view.is_right_to_left else panel
