"""The Bayesian feature detectors of Sher, "Developing and Analyzing Boundary Detection Operators"."""

from bayesedge_core.sher.detectors import Boundary, Gradient, Interior

__all__ = ["Boundary", "Gradient", "Interior"]
