"""Estimates the part of a band's model that the user left unset."""

from bayesedge_core.estimate.band import estimate

__all__ = ["estimate"]
