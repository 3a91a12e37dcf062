"""The default Δ: a contrast that stands out from both the scene's usual variation and its noise."""

from math import log, sqrt

import numpy as np

from bayesedge_core.estimate.levels import Grain, median
from bayesedge_core.estimate.tiles import Tiles
from bayesedge_core.model import BandModel
from bayesedge_core.window import posterior

_SPREADS = 2.3
_FALSE_ALARM_WEIGHT = 2.0
_BEYOND_NOISE = 5.5  # standard deviations, which noise reaches in one window of four million
_RADII = np.arange(2.0, _BEYOND_NOISE + 0.01, 0.05)
_MOST_TILES = 1024
_CALM = 5.0
_BUSY = 0.85


def default_delta(band: BandModel, tiles: Tiles | None, grain: Grain) -> float:
    h, v, d = posterior.contrasts(band)
    gain = max(h.gain, v.gain)
    noise = posterior.variances(band.noise_variance, band.noise_rho)[-3:]
    shrunk = [each.gain**2 * variance for each, variance in zip((h, v, d), noise, strict=True)]
    noise_spread = sqrt(max(shrunk[0], shrunk[1], 4 / 9 * sum(shrunk)))
    if tiles is None:
        delta = _BEYOND_NOISE * noise_spread
    elif grain.finest_step:
        delta = max(0.4 * gain * grain.finest_step, _RADII[0] * noise_spread)
    else:
        delta = max(_SPREADS * _usual_spread(tiles, h.gain, v.gain), _noise_reach(tiles, *noise[:2]) * noise_spread)
    # Below the posterior's own spread, even a flat window would be about as likely an edge as not.
    return max(delta, gain * grain.least_edge, h.spread, v.spread, posterior.corner_given_pixels(band).spread)


def _usual_spread(tiles: Tiles, h_gain: float, v_gain: float) -> float:
    """The standard deviation of the posterior-mean contrast away from edges, in a typical tile that is not calm."""
    live = np.flatnonzero((tiles.energy > 0) & (tiles.counts[0, 2] > 0))
    live = live[:: len(live) // _MOST_TILES + 1]
    lengths = h_gain**2 * tiles.squares[0, live] + v_gain**2 * tiles.squares[1, live]
    lengths.sort()
    middle = lengths[np.arange(len(live)), tiles.counts[0, 2, live].astype(int) // 2]
    spreads = np.sqrt(np.sort(middle) / (2 * log(2)))
    usual = median(spreads[spreads >= spreads[int(_BUSY * len(spreads))] / _CALM])
    return max(usual, 0.2 * min(h_gain, v_gain) * sqrt(median(tiles.energy[live])))


def _noise_reach(tiles: Tiles, h_variance: float, v_variance: float) -> float:
    """The contrast, in standard deviations of the noise, above which windows most outnumber those due to noise."""
    live = (tiles.energy > 0) & (tiles.counts[0, 2] > 0)
    lengths = (tiles.squares[0] * (1 / h_variance) + tiles.squares[1] * (1 / v_variance)).ravel()
    lengths = np.sort(lengths[lengths > _RADII[0] ** 2])
    found = len(lengths) - np.searchsorted(lengths, (_RADII**2).astype(np.float32))
    by_noise = tiles.counts[0, 2, live].sum() * np.exp(-(_RADII**2) / 2)
    merit = found - _FALSE_ALARM_WEIGHT * by_noise - 3 * np.sqrt(found)
    return float(_RADII[merit.argmax()]) if merit.max() > 0 else _BEYOND_NOISE
