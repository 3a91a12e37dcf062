"""Object F of `bayesedge.polygons` on every simulated recipe, with default settings.

    python -m scripts.object_score [--seeds 3] [--detector context]...

A polygon and a true field match when their intersection is more than half of their union. Every field counts, however
little of it lies in the scene.
"""

import argparse
from collections.abc import Iterable

import numpy as np
from rasterio import features
from scipy import sparse

import bayesedge
from scripts.yardstick import scenes

SIZE = 512


def count_matches(found: np.ndarray, truth: np.ndarray) -> tuple[int, int, int]:
    """(matched, found, true) for two rasters of region numbers. In `found`, 0 is no region."""
    shared = sparse.coo_array((np.ones(truth.size), (found.ravel(), truth.ravel())))
    shared.sum_duplicates()
    found_area, true_area = np.bincount(found.ravel()), np.bincount(truth.ravel())
    union = found_area[shared.row] + true_area[shared.col] - shared.data
    matched = (2 * shared.data > union) & (shared.row > 0)
    return int(matched.sum()), int(np.count_nonzero(found_area[1:])), int(np.count_nonzero(true_area))


def object_f(recipe: scenes.Recipe, detector: str, seeds: Iterable[int]) -> float:
    """F from the pooled counts of one scene for each seed."""
    counts = []
    for seed in seeds:
        image, _ = scenes.simulate(recipe, seed, SIZE)
        truth = scenes.fields(SIZE, recipe.field_px, np.random.default_rng(seed))  # What `simulate` draws first.
        edges = bayesedge.detect(image, detector=detector, radiometry="power" if recipe.looks else "additive")
        outlines = bayesedge.polygons(edges).geometry
        found = features.rasterize(zip(outlines, outlines.index + 1, strict=True), truth.shape, dtype="int32")
        counts.append(count_matches(found, truth))
    matched, detected, wanted = np.sum(counts, axis=0)
    return float(2 * matched / (detected + wanted))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Print the object F of polygons on every recipe.")
    parser.add_argument("--seeds", type=int, default=3, help="how many scenes of each recipe")
    parser.add_argument("--detector", action="append", help="by default context and window")
    args = parser.parse_args()
    detectors = args.detector or ["context", "window"]
    print("| Recipe |", " | ".join(f"`{name}`" for name in detectors), "|")
    print("|---" * (len(detectors) + 1) + "|")
    for name, recipe in scenes.SUITE.items():
        scores = (object_f(recipe, detector, range(args.seeds)) for detector in detectors)
        print(f"| `{name}` |", " | ".join(f"{score:.2f}" for score in scores), "|", flush=True)
