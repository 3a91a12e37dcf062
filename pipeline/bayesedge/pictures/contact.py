"""`sheet`: one crop of a scene at several values of Δ."""

import os
from collections.abc import Sequence
from dataclasses import replace
from math import ceil, inf, sqrt
from typing import Any

from bayesedge.extras import require
from bayesedge.pictures.subject import listed, short_name
from bayesedge.pictures.trial import Trial
from bayesedge_core.errors import SettingsError

MOST_PANELS = 24
_CROP, _DOTS = 280, 560
_FACTORS = (0.25, 0.5, 1, 1.5, 2, 4)


def sheet(
    source: Any,
    target: str | os.PathLike[str],
    sensor: Any = None,
    *,
    deltas: Sequence[float] | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> None:
    """Save a PNG of the middle of a scene at each of `deltas`, by default from a quarter to four times the fitted Δ.

    The other arguments are those of `detect`. Of a scene with several dates it shows the first.
    """
    require("plot")
    from bayesedge.pictures.page import Page, png
    from bayesedge.pictures.panels import edge_panel

    if deltas is not None and not (0 < len(deltas) <= MOST_PANELS and all(0 <= delta < inf for delta in deltas)):
        raise SettingsError(f"A sheet takes 1 to {MOST_PANELS} values of delta, each a number of at least 0.")
    trial = Trial(source, sensor, settings, _CROP)
    if trial.settings.detector != "window":
        raise SettingsError(f"A sheet varies delta, which has no meaning for detector={trial.settings.detector}.")
    with png(target, overwrite, trial.scene.files) as path:
        chosen, fitted, place = trial.settings_for("window"), trial.fitted("window"), trial.start()
        if deltas is None:
            models = [trial.scaled(chosen, delta=factor) for factor in _FACTORS]
        else:
            bands = fitted.bands.items()
            models = [replace(fitted, bands={name: replace(b, delta=delta) for name, b in bands}) for delta in deltas]
        views = [trial.view(chosen, model, place) for model in models]
        zoom = _DOTS // max(trial.shape)
        page = Page(len(views), ceil(sqrt(len(views))), (trial.shape[0] * zoom, trial.shape[1] * zoom))
        for panel, (model, view) in enumerate(zip(models, views, strict=True)):
            mark = " (default)" if model.bands == fitted.bands else ""
            delta = listed([band.delta for band in model.bands.values()])
            page.fill(panel, view, edge_panel(view, zoom), f"Δ = {delta}{mark}: {view.cells.edge_share:.1%} edges")
        name = short_name(trial.scene.source or "the scene")
        caption = f"{trial.shape[1]} × {trial.shape[0]} pixels at full resolution"
        page.save(path, f"Edges of {name} by Δ", caption, views)
