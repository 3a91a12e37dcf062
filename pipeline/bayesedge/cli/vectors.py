"""What the commands `lines` and `polygons` share."""

from collections.abc import Callable
from typing import Any

import click

from bayesedge.cli import options
from bayesedge_core.errors import SettingsError

_SHARED = (
    click.option("--simplify", type=float, metavar="METRES", help="Leave out detail smaller than this."),
    click.option("--crs", metavar="CRS", help="The output's CRS, such as EPSG:4326.  [default: the scene's]"),
    options.chunks,
    options.scheduler,
    options.overwrite,
    options.verbosity,
)


def shared_options(command: options.Command) -> options.Command:
    for option in reversed(_SHARED):
        command = option(command)
    return command


def deliver(
    make: Callable[..., Any],
    edges: str,
    target: str,
    *,
    chunks: int | None,
    scheduler: str,
    overwrite: bool,
    **given: Any,
) -> None:
    from bayesedge import execution, open_edges, products
    from bayesedge.products.writing import GEOJSON

    place = products.check_vector_target(target, overwrite=overwrite, sources=[edges])
    given = {name: value for name, value in given.items() if value is not None}
    if place.suffix in GEOJSON and "crs" in given:
        from bayesedge.products.placement import as_crs

        if not as_crs(given["crs"]).equals(4326, ignore_axis_order=True):
            raise SettingsError(f"GeoJSON is always in EPSG:4326. For --crs {given['crs']}, write a .gpkg.")
    result = open_edges(edges, chunks=chunks)
    with execution.scheduler(scheduler), options.progress_bar(target) as progress:
        frame = make(result, progress=progress, **given)
    products.write_vectors(frame, target, overwrite=overwrite)
