"""The default Δ: a contrast that stands out from both the scene's texture and its noise."""

from dataclasses import replace
from math import log, sqrt

import numpy as np

from bayesedge_core.estimate.fields import Evidence
from bayesedge_core.estimate.levels import Grain, median
from bayesedge_core.estimate.tiles import Tiles
from bayesedge_core.model import BandModel
from bayesedge_core.window import posterior

_SPREADS = 2.0
_TEXTURED = 0.9  # the quantile of the tiles that sets the spread
_CALM = 8.0  # A tile so many times smoother than a textured one is water or cloud, and has no say.
_TOWN = 1.8  # Tiles rougher than so many median ones do not raise the spread further.
_BEYOND_NOISE = 5.5  # standard deviations, which noise reaches in one window of four million
_RADII = np.linspace(2.3, _BEYOND_NOISE, 65)
_STRONG_SHARES = (0.22, 0.4)  # Where so many of the edges found are beyond all noise, few faint ones remain.
_UNDER_A_LEVEL, _OVER_A_LEVEL = 0.9, 1.1
_FAINT_SNR = (2.0, 7.0)  # Between these, a region's typical step comes within reach of a 2x2 window.


def default_delta(band: BandModel, tiles: Tiles | None, evidence: Evidence, grain: Grain) -> float:
    """Chosen on the band's own pixels, however they are repeated."""
    h, v, d = posterior.contrasts(replace(band, spacing=1))
    gain = max(h.gain, v.gain)
    slope = tiles.typical_squared_slope / 2 if tiles and not grain.finest_step else 0.0
    in_h, in_v, in_d = posterior.variances(band.noise_variance, band.noise_rho)
    noise = (in_h + slope, in_v + slope, in_d)  # A slope that runs through most of the scene is no edge either.
    shrunk = [each.gain**2 * variance for each, variance in zip((h, v, d), noise, strict=True)]
    noise_spread = sqrt(max(shrunk[0], shrunk[1], 4 / 9 * sum(shrunk)))
    if tiles is None:
        delta = _BEYOND_NOISE * noise_spread
    elif grain.finest_step:
        delta = max(0.4 * gain * grain.finest_step, _RADII[0] * noise_spread)
    else:
        reach = _noise_reach(tiles, noise[0], noise[1], _boundary_share(evidence, band.noise_variance))
        level = gain * grain.level
        texture = _SPREADS * _texture_spread(tiles, h.gain, v.gain)
        delta = max(texture, reach * noise_spread + level / 2, _OVER_A_LEVEL * level)
        if not grain.has_contours and band.noise_variance < min(grain.level**2 / 16, evidence.total / 3):
            delta = _UNDER_A_LEVEL * level  # With few levels and little flicker, a step of one is a boundary.
    # Below the posterior's own spread, even a flat window would be about as likely an edge as not.
    h, v, _ = posterior.contrasts(band)
    return float(max(delta, 0.9 * max(h.spread, v.spread, posterior.corner_given_pixels(band).spread)))


def _texture_spread(tiles: Tiles, h_gain: float, v_gain: float) -> float:
    """The standard deviation of the posterior-mean contrast in a well-textured tile, its edges aside."""
    spreads = np.sqrt(np.sort(tiles.median_lengths(h_gain, v_gain)) / (2 * log(2)))
    spreads = spreads[spreads >= spreads[int(_TEXTURED * len(spreads))] / _CALM]
    spread = min(float(spreads[int(_TEXTURED * len(spreads))]), _TOWN * median(spreads))
    # A blurred step without noise has a median of nearly 0, but its faint skirts are no edges.
    return max(spread, 0.2 * max(h_gain, v_gain) * sqrt(tiles.typical_energy))


def _boundary_share(evidence: Evidence, noise: float) -> float:
    """The share of windows on a boundary that is worth seeking, were the scene a mosaic of unrelated levels.

    A mosaic's variogram rises by its variance times the chance of crossing a boundary, however faint each one is.
    """
    signal = evidence.total - noise
    worth = float(np.interp(signal / noise, _FAINT_SNR, (0, 1)))
    return worth * evidence.rise / signal if worth and evidence.rise > 0 else 0.0


def _noise_reach(tiles: Tiles, h_variance: float, v_variance: float, boundary_share: float) -> float:
    """How many standard deviations of the noise a contrast must reach.

    It is where noise stops accounting for most windows. If the edges found there are faint, others were missed, and
    as many false alarms are allowed as there are boundary windows missing.
    """
    windows = tiles.windows
    doubt = 1 + 100 / windows  # A small sample may well show less noise than there is.
    found = tiles.count_beyond(_RADII, doubt * h_variance, doubt * v_variance)
    chance = np.exp(-(_RADII**2) / 2)
    merit = found - 2 * windows * chance - 3 * np.sqrt(found)
    best = merit.argmax() if merit.max() > 0 else -1
    strong_share = found[-1] / found[best] if merit.max() > 0 else 0.0
    missing = np.interp(strong_share, _STRONG_SHARES, (1, 0)) * (boundary_share - found[best] / windows)
    return sqrt(doubt) * float(max(_RADII[0], sqrt(-2 * log(min(max(missing, chance[best]), 1)))))
