"""Each test's posterior as a normal score, so that tests can be compared long after their probabilities round to 1.

A test whose contrast has the posterior N(m, t²) finds an edge with probability Φ(u - d) + Φ(-u - d), where u = |m| / t
and d = Δ / t. Its score is the z at which Φ(z) is that probability: u - d, plus a smooth correction for the second
term. The table holds the correction as a short polynomial, which a processor evaluates for many pixels at once.
"""

from collections.abc import Callable
from math import copysign, erfc, exp, log, log1p, pi, sqrt
from statistics import NormalDist

import numpy as np

from bayesedge_core.compiled import fma, inlined

Curve = tuple[np.float32, ...]
"""(a, shift, c1, ..., c6), standing for u + shift + Σ c_k / (a + u)^k."""

_DEGREE = 6
_NODES = (1 - np.cos(np.pi * (np.arange(16) + 0.5) / 16)) / 2  # Chebyshev's, for a / (a + u)
_POWERS = np.arange(1, _DEGREE + 1)
_LEAST_SQUARES = np.linalg.pinv(_NODES[:, None] ** _POWERS)
LEAST_MARGIN = 1e-8  # With d this small every probability is 1 in float32, and the tests still have an order.
_FAR = 25.0  # Beyond this the normal tail is taken from its series, well before erfc underflows.

# Φ(-x) = (1 + Σ c_k x^k)^-32 / 2, fitted by least squares: within 2e-6, and within 1% of itself up to x = 7.
_TAIL = tuple(
    np.array([2.4931829e-2, 1.0269060e-2, 1.3701444e-3, -6.4605655e-5, 1.5104893e-5, 4.7276925e-7], np.float32)
)
_HALF, _ONE, _LAST_TAIL = np.array([0.5, 1, 12], np.float32)


def _log_tail(x: float) -> float:
    """ln Φ(-x)."""
    if x < _FAR:
        return log(erfc(x / sqrt(2)) / 2)
    return -x * x / 2 - log(x * sqrt(2 * pi)) + log1p(-1 / x**2)


def _tail_point(log_mass: float) -> float:
    """The x at which ln Φ(-x) is `log_mass`."""
    if log_mass > -(_FAR**2) / 2:
        return -NormalDist().inv_cdf(exp(log_mass))
    x = sqrt(-2 * log_mass)
    for _ in range(2):
        x += (_log_tail(x) - log_mass) / x
    return x


def _correction(u: float, d: float) -> float:
    if u * d > 20:  # The second term is below exp(-2ud) of the first.
        return 0.0
    near, far = _log_tail(abs(u - d)), _log_tail(u + d)
    if u > d:
        return _tail_point(near + log1p(-exp(far - near))) - u + d
    return -_tail_point(near + log1p(exp(far - near))) - u + d


def _fitted(correction: Callable[[float], float], width: float, shift: float) -> Curve:
    weights = _LEAST_SQUARES @ [correction(u) for u in (width / _NODES - width).tolist()]
    return tuple(np.array([width, shift, *(weights * width**_POWERS)], np.float32))


def score_curve(margin: float) -> Curve:
    """The score as a function of u, for d = `margin`."""
    d = min(max(margin, LEAST_MARGIN), 1e30)
    if d > 1e3:  # The correction is below ln(2) / d, and matters only where the probability is 0.
        return _fitted(lambda _: 0.0, 1.0, -d)
    return _fitted(lambda u: _correction(u, d), 4 / (1 + 2.8 * d), -d)


def score_of(probability: float) -> float:
    """The score that a probability has."""
    return NormalDist().inv_cdf(probability) if 0 < probability < 1 else copysign(np.inf, probability - 0.5)


_ODDS = _fitted(lambda z: 2 * (_log_tail(-z) - _log_tail(z)) / z - z, 3.0, 0.0)


@inlined
def along(curve: Curve, u: np.float32) -> np.float32:
    width, shift, c1, c2, c3, c4, c5, c6 = curve
    w = _ONE / (width + u)
    return np.float32(fma(fma(fma(fma(fma(fma(c6, w, c5), w, c4), w, c3), w, c2), w, c1), w, u + shift))


@inlined
def log_odds(score: np.float32) -> np.float32:
    return np.float32(_HALF * score * along(_ODDS, abs(score)))


@inlined
def probability_of(score: np.float32) -> np.float32:
    """Φ(score). NaN stays NaN."""
    c1, c2, c3, c4, c5, c6 = _TAIL
    # Stopping here keeps the result from becoming subnormal, which some processors are very slow with.
    x = _LAST_TAIL if abs(score) > _LAST_TAIL else abs(score)
    root = fma(fma(fma(fma(fma(fma(c6, x, c5), x, c4), x, c3), x, c2), x, c1), x, _ONE)
    root *= root
    root *= root
    root *= root
    root *= root
    tail = _HALF / (root * root)
    return np.float32(_ONE - tail if score > 0 else tail)
