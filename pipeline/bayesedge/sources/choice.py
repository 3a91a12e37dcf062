"""Which of a source's layers are the bands to use."""

import re
from collections.abc import Sequence

from bayesedge.settings import Settings
from bayesedge.settings.source import ALL
from bayesedge.sources.naming import Catalogue, share_name, spelling
from bayesedge.sources.offer import Layer, Offer
from bayesedge_core.errors import SettingsError

_LISTED = 40
_SPECTRAL = (
    r"coastal|blue|green|yellow|red|red_?edge|nir|swir|lwir|tir|pan|cirrus|[hv]{2}|(?:b|band|c|ch|channel)_?\d+a?"
)
_PLAIN_BAND = re.compile(rf"[a-z]|(?:(?:sr|toa|boa|cmi|sur_refl|nbart?)_)?(?:{_SPECTRAL})(?:_?\d+m?)?")


def choose(offer: Offer, layers: Sequence[Layer], settings: Settings, catalogue: Catalogue) -> list[Layer]:
    """The bands to use among `layers`, which are the source's layers without its masks."""
    wants_all = [spelling(name) for name in settings.bands] == [ALL]
    if settings.bands and not wants_all and (offer.kind != "opened" or "bands" in settings.direct):
        return _named(settings.bands, layers, offer)
    offered, layers = layers, [layer for layer in layers if not layer.is_spare] or layers
    if wants_all or len(layers) == 1 or offer.kind in ("chosen", "opened"):
        return list(layers)
    named = [layer for layer in layers if not layer.name.isdigit()]
    defaults = [find(name, named) for name in settings.default_bands]
    if defaults and all(defaults):
        return [layer for layer in defaults if layer]
    if offer.kind == "image":
        return list(layers)
    known = [layer for layer in layers if catalogue.band(layer)]
    if len(known) == len(layers) or (offer.kind in ("dataset", "product") and _are_plainly_bands(layers)):
        return list(layers)
    if known and offer.kind == "product":
        return known
    raise SettingsError(
        f"{offer.source or 'The Dataset'} holds several rasters that may not be bands of one image. "
        f"Choose with --band or bands= among {listing(offered)}, or give {ALL}."
    )


def find(name: str, layers: Sequence[Layer]) -> Layer | None:
    """The layer of this name, or else the first that has it as an alias."""
    exact = (layer for layer in layers if layer.name == name)
    alike = (layer for layer in layers if share_name([name], [layer.name]))
    aliased = (layer for layer in layers if share_name([name], layer.aliases))
    return next(exact, None) or next(alike, None) or next(aliased, None)


def listing(layers: Sequence[Layer]) -> str:
    def described(layer: Layer) -> str:
        others = [alias for alias in layer.aliases if not share_name([alias], [layer.name]) and not alias.isdigit()]
        return f"{layer.name} ({others[-1]})" if others else layer.name

    more = f" and {len(layers) - _LISTED} more" if len(layers) > _LISTED else ""
    return ", ".join(map(described, layers[:_LISTED])) + more


def _named(names: Sequence[str], layers: Sequence[Layer], offer: Offer) -> list[Layer]:
    chosen: dict[str, Layer] = {}
    for name in names:
        # In a product, a number is the one that the sensor gives the band.
        layer = find(name, layers) or (find(f"B{name}", layers) if offer.kind == "product" else None)
        if layer is None:
            raise SettingsError(f"{offer.source or 'The scene'} has no band {name!r}. It has {listing(layers)}.")
        # The only variable of a container lends its name to all its bands.
        kin = [each for each in layers if each.raster is layer.raster and name in each.aliases]
        chosen |= {each.name: each for each in (kin if len(kin) > 1 and not name.isdigit() else [layer])}
    return list(chosen.values())


def _are_plainly_bands(layers: Sequence[Layer]) -> bool:
    """Whether the names are those of spectral bands or polarisations, or differ only in their numbers."""
    stems = {re.sub(r"\d+", "", layer.name) for layer in layers}
    is_plain = [any(_PLAIN_BAND.fullmatch(spelling(name)) for name in layer.names) for layer in layers]
    return len(stems) == 1 or all(is_plain)
