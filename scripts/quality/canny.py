"""The yardstick's tuned Canny, with the counts of every setting that it tries, for curves and crops."""

import hashlib
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from scripts.quality.cases import Case
from scripts.yardstick.score import _canny, _gradient, count_matches

SIGMAS = (0.7, 1, 1.4, 2, 2.8, 4)
THRESHOLDS = [(high - gap, high) for high, gap in product((0.4, 0.55, 0.7, 0.8, 0.87, 0.93, 0.97, 0.99), (0.08, 0.2))]


def f_of(counts: np.ndarray) -> np.ndarray:
    """F from (..., 3) counts of matched, detected and true pixels."""
    return 2 * counts[..., 0] / (counts[..., 1] + counts[..., 2])


def _tried(image: np.ndarray, truth: np.ndarray, cache: Path) -> np.ndarray:
    """The (sigma, thresholds, 3) counts of one scene. They take long, so they are kept under the scene's digest."""
    path = cache / f"{hashlib.sha256(image.tobytes() + truth.tobytes()).hexdigest()[:16]}.npy"
    if not path.exists():
        gradients = (_gradient(image, sigma) for sigma in SIGMAS)
        np.save(
            path, [[count_matches(_canny(gradient, *pair), truth) for pair in THRESHOLDS] for gradient in gradients]
        )
    return np.load(path)


@dataclass(frozen=True)
class TunedCanny:
    counts: np.ndarray

    @classmethod
    def on(cls, case: Case, cache: Path) -> "TunedCanny":
        cache.mkdir(parents=True, exist_ok=True)
        return cls(sum(_tried(*scene, cache) for scene in zip(case.images, case.truths, strict=True)))

    @property
    def best(self) -> tuple[int, ...]:
        return np.unravel_index(f_of(self.counts).argmax(), self.counts.shape[:2])

    @property
    def f(self) -> float:
        return float(f_of(self.counts[self.best]))

    def edges(self, image: np.ndarray) -> np.ndarray:
        sigma, thresholds = self.best
        return _canny(_gradient(image, SIGMAS[sigma]), *THRESHOLDS[thresholds])
