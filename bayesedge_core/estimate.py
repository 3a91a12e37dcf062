"""Estimate the settings that the user left unset, from a sample of one band."""

from collections.abc import Mapping, Set
from dataclasses import fields, replace
from math import sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesedge_core.model import BandModel
from bayesedge_core.window import posterior


def estimate(sample: NDArray[np.float64], given: Mapping[str, Any], needs: Set[str]) -> BandModel:
    """Complete `given` from (window, row, column) values with NaN gaps."""
    known = {field.name: given[field.name] for field in fields(BandModel) if field.name in given}
    values = sample[np.isfinite(sample)]
    mean, variance = (float(values.mean()), float(values.var()) or 1.0) if values.size else (0.0, 1.0)
    across = np.diff(sample, axis=2)
    steps = np.abs(np.diff(across, axis=1)) / 2
    steps = steps[steps > 0]
    noise = max(float(np.median(steps) / 0.6745) ** 2 if steps.size else 1e-6 * variance, given.get("noise_floor", 0))
    signal = given.get("signal_variance", max(variance - noise, 1e-3 * variance))
    noise = signal / given["snr"] if "snr" in given else noise
    model = replace(BandModel(mean, signal, noise, (0.95, 0.95), (0.0, 0.0), 0.0), **known)
    return replace(model, delta=given.get("delta", 2.5 * posterior.contrasts(model)[0].gain * sqrt(noise)))
