"""The Bayesian feature detectors of Sher, "Developing and Analyzing Boundary Detection Operators"."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bayesedge_core.sher.detectors import Boundary, Gradient, Interior

__all__ = ["Boundary", "Gradient", "Interior"]


def __getattr__(name: str) -> Any:
    """Import the detectors on first use, so that the settings can read `limits` without loading numba."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.detectors"), name)
