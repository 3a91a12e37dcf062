"""What a sensor's catalogue knows of a band, by any of its names or by the name of its file."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache, lru_cache

from bayesedge.settings import Settings
from bayesedge.settings.sensors import catalogued
from bayesedge.settings.source import KnownBand, Quality
from bayesedge.sources.offer import Layer


@lru_cache(maxsize=4096)
def spelling(name: str) -> str:
    """One spelling for `B04`, `b4` and `B4 `."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", name.strip().lower())


def share_name(names: Iterable[str], others: Iterable[str]) -> bool:
    return not {spelling(name) for name in names}.isdisjoint(map(spelling, others))


def matches(text: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(text.lower(), pattern.lower()) for pattern in patterns)


def names_of(band: KnownBand) -> tuple[str, ...]:
    return (band.name, *band.aliases, *filter(None, [band.common_name]))


class Catalogue:
    """A sensor's bands, as they are in one product."""

    def __init__(self, settings: Settings, product: str) -> None:
        self._settings = settings
        bands = [band for band in settings.catalogue if not band.products or matches(product, band.products)]
        self._bands = {spelling(name): band for band in reversed(bands) for name in names_of(band)}

    def band(self, layer: Layer) -> KnownBand | None:
        # A named band's number says where it is in this file, and nothing of which band it is.
        names = [layer.name, *(alias for alias in layer.aliases if not alias.isdigit() and not layer.name.isdigit())]
        return next((self._bands[key] for key in map(spelling, names) if key in self._bands), None)

    def completed(self, layer: Layer) -> Layer:
        """The layer under all the names that it has."""
        band = self.band(layer) if self._bands else None
        names = dict.fromkeys([*layer.names, *(names_of(band) if band else ())])
        return replace(layer, aliases=tuple(names)[1:])

    def quality(self, layer: Layer) -> Quality | None:
        """The rule by which a layer masks, if it is a quality layer of this sensor or of any shipped one."""
        if layer.name.isdigit():
            return None
        own = _rules(self._settings.quality)
        keys = [spelling(name) for name in layer.names]
        return next((rules[key] for rules in (own, _shipped_rules()) for key in keys if key in rules), None)


def name_in_file(stem: str, sensors: Sequence[Settings]) -> str | None:
    """The band or quality layer that a file's name shows it to hold."""
    for sensor in sensors:
        known = [(entry.name, name) for entry in sensor.quality for name in (entry.name, *entry.aliases)]
        known += [(band.name, name) for band in sensor.catalogue for name in names_of(band) if not name.isdigit()]
        for _, name in sorted(known, key=lambda pair: -len(pair[1])):
            patterns = ["{band}", *sensor.file_patterns]
            if name.lower() in stem.lower() and matches(stem, (each.replace("{band}", name) for each in patterns)):
                return name
    return None


def _rules(qualities: Iterable[Quality]) -> dict[str, Quality]:
    return {spelling(name): rule for rule in qualities for name in (rule.name, *rule.aliases)}


@cache
def _shipped_rules() -> dict[str, Quality]:
    return _rules(rule for sensor in catalogued() for rule in sensor.quality)
