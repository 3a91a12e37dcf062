"""One detector's scores on one case."""

from dataclasses import dataclass

import numpy as np

import bayesedge
from bayesedge_core import labels
from scripts.quality.cases import Case
from scripts.yardstick import score

THRESHOLDS = (0.1, 0.25, 0.5, 0.7, 0.85, 0.95)
DEFAULT = THRESHOLDS.index(0.5)
_BINS = 10


def is_edge(label: np.ndarray) -> np.ndarray:
    return (label != labels.NO_EDGE) & (label != labels.NOT_EVALUATED)


@dataclass(frozen=True)
class Scores:
    counts: np.ndarray  # (threshold, 3): matched, detected and true pixels. NaN where a threshold was not tried
    calibration_error: float
    reliability: np.ndarray  # (2, bin): the stated probability, and how often a boundary was near
    edges: np.ndarray  # of the first scene, at the default costs


def _reliability(stated: np.ndarray, happened: np.ndarray) -> np.ndarray:
    which = np.minimum((stated * _BINS).astype(int), _BINS - 1)
    count, *sums = (np.bincount(which, weights, _BINS) for weights in (None, stated, happened))
    return np.array(sums)[:, count >= 2000] / count[count >= 2000]


def measure(case: Case, detector: str, *, curve: bool) -> Scores:
    """With `curve`, the costs move the threshold, as a user would move it."""
    counts = np.zeros((len(THRESHOLDS), 3))
    stated, happened, edges = [], [], []
    for source, truth in zip(case.sources, case.truths, strict=True):
        for index, threshold in enumerate(THRESHOLDS):
            if index != DEFAULT and not curve:
                counts[index] = np.nan
                continue
            result = bayesedge.detect(source, detector=detector, miss_cost=1 / threshold - 1, **case.settings).compute()
            found = is_edge(result.label.to_numpy())
            counts[index] += score.count_matches(found, truth)
            if index == DEFAULT:
                probability = result.probability.to_numpy()
                scored = (truth != score.UNSCORED) & np.isfinite(probability)
                stated.append(probability[scored])
                happened.append(score.near_boundary(truth)[scored])
                edges.append(found)
    pairs = np.concatenate(stated), np.concatenate(happened)
    return Scores(counts, score.calibration_error(*pairs), _reliability(*pairs), edges[0])
