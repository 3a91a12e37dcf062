"""Estimates the part of a band's model that the user left unset."""

from collections.abc import Mapping
from dataclasses import fields
from math import sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesedge_core.model import BandModel


def estimate(sample: NDArray[np.float64], given: Mapping[str, Any], needs: frozenset[str]) -> BandModel:
    """Complete `given` from (window, row, column) values with NaN gaps."""
    values = sample[np.isfinite(sample)]
    mean = float(values.mean()) if values.size else 0.0
    total = (float(values.var()) if values.size else 0.0) or 1.0
    cross = np.abs(np.diff(np.diff(sample, axis=1), axis=2)) / 2
    cross = cross[cross > 0]
    noise = (float(np.median(cross)) / 0.6745) ** 2 if cross.size > values.size / 4 else total * 1e-6
    noise = max(noise, given.get("noise_floor", 0.0))
    signal = given.get("signal_variance", max(total - noise, total / 100))
    noise = given.get("noise_variance", signal / given["snr"] if "snr" in given else noise)
    found: dict[str, Any] = {
        "mean": mean,
        "signal_variance": signal,
        "noise_variance": noise,
        "signal_rho": (0.9, 0.9),
        "noise_rho": (0.0, 0.0),
        "delta": 2.5 * sqrt(noise),
    }
    return BandModel(**found | {field.name: given[field.name] for field in fields(BandModel) if field.name in given})
