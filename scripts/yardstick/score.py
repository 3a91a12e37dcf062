"""Boundary F-measure, calibration error, and the best that Canny can do on the same scenes.

    python -m scripts.yardstick.score [--seed 0] [--truth FOLDER]    print tuned Canny's F on every recipe and set

A truth raster holds 1 on a boundary, 0 off it and 255 where nothing is scored.
"""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np
import rasterio
from scipy import ndimage, sparse, spatial
from skimage import morphology

from scripts.yardstick import scenes

TOLERANCE = 2.0  # pixels between a detection and the boundary pixel it is matched to
MARGIN = 8  # pixels along the scene's border that are not scored
UNSCORED = 255


def labelled_set(folder: Path) -> tuple[list[Path], list[np.ndarray]]:
    """The images in the folder of a labelled set, and their truth rasters."""
    images = sorted(path for path in folder.iterdir() if ".truth" not in path.suffixes)
    return images, [rasterio.open(path.with_suffix(".truth.tif")).read(1) for path in images]


def read_layers(path: Path) -> np.ndarray:
    """A file's bands as float32, with NaN for nodata."""
    with rasterio.open(path) as image:
        return image.read(masked=True).astype(np.float32).filled(np.nan)


def _points(mask: np.ndarray, truth: np.ndarray) -> np.ndarray:
    scored = morphology.skeletonize(mask) & (truth != UNSCORED)
    return np.argwhere(scored[MARGIN:-MARGIN, MARGIN:-MARGIN])


def count_matches(edges: np.ndarray, truth: np.ndarray) -> tuple[int, int, int]:
    """Thin both masks, match them one to one, and return (matched, detected, true)."""
    found, wanted = _points(edges, truth), _points(truth == 1, truth)
    if not len(found) or not len(wanted):
        return 0, len(found), len(wanted)
    pairs = spatial.KDTree(found).sparse_distance_matrix(spatial.KDTree(wanted), TOLERANCE, output_type="ndarray")
    source, sink = len(found) + len(wanted), len(found) + len(wanted) + 1
    tails = np.r_[np.full(len(found), source), pairs["i"], len(found) + np.arange(len(wanted))]
    heads = np.r_[np.arange(len(found)), len(found) + pairs["j"], np.full(len(wanted), sink)]
    graph = sparse.csr_array(
        (np.ones(len(tails), np.int32), (tails.astype(np.int32), heads.astype(np.int32))), shape=(sink + 1,) * 2
    )
    return sparse.csgraph.maximum_flow(graph, source, sink).flow_value, len(found), len(wanted)


def f_measure(edge_maps: Iterable[np.ndarray], truths: Sequence[np.ndarray]) -> float:
    """F over a set of scenes, from their pooled counts."""
    matched, found, wanted = np.sum([count_matches(*pair) for pair in zip(edge_maps, truths, strict=True)], axis=0)
    return float(2 * matched / (found + wanted))


def near_boundary(truth: np.ndarray) -> np.ndarray:
    """True within TOLERANCE of a true boundary: the event whose chance `context` states."""
    return ndimage.distance_transform_edt(truth != 1) <= TOLERANCE


def calibration_error(probability: np.ndarray, happened: np.ndarray, bins: int = 10) -> float:
    """Largest gap between stated probability and observed frequency, over bins of 2,000 or more."""
    which = np.minimum((probability * bins).astype(int), bins - 1)
    members = [which == index for index in range(bins)]
    return max(abs(float(probability[m].mean() - happened[m].mean())) for m in members if m.sum() >= 2000)


def expert_input(image: np.ndarray, recipe: scenes.Recipe) -> np.ndarray:
    """What someone who knew the noise would feed Canny: log for speckle, median for impulses."""
    if recipe.looks:
        return np.log(image)
    return ndimage.median_filter(image, (1, 3, 3)) if recipe.impulses else image


def _gradient(image: np.ndarray, sigma: float) -> tuple[np.ndarray, np.ndarray]:
    """Di Zenzo's gradient of a (layer, y, x) stack, averaged over the layers that are not NaN."""
    dx = ndimage.gaussian_filter(image, (0, sigma, sigma), order=(0, 0, 1), truncate=3)
    dy = ndimage.gaussian_filter(image, (0, sigma, sigma), order=(0, 1, 0), truncate=3)
    layers = np.maximum(np.isfinite(dx).sum(axis=0), 1)
    xx, yy, xy = (np.nansum(product, axis=0) / layers for product in (dx * dx, dy * dy, dx * dy))
    size = np.sqrt((xx + yy + np.hypot(xx - yy, 2 * xy)) / 2)
    angle = np.arctan2(2 * xy, xx - yy) / 2
    return size * np.cos(angle), size * np.sin(angle)


def _canny(gradient: tuple[np.ndarray, np.ndarray], low: float, high: float) -> np.ndarray:
    """Canny's thinning and hysteresis, with thresholds given as quantiles of the gradient's size."""
    size = np.hypot(*gradient)
    scale = 30000 / size.max()
    dx, dy = ((part * scale).astype(np.int16) for part in gradient)
    return cv2.Canny(dx, dy, *(np.quantile(size[size > 0], [low, high]) * scale), L2gradient=True) > 0


def tuned_canny(
    images: Sequence[np.ndarray], truths: Sequence[np.ndarray], sigmas: Sequence[float] = (0.7, 1, 1.4, 2, 2.8, 4)
) -> float:
    """Multi-band Canny's best F when sigma and both thresholds are chosen with the answers in hand."""
    best = 0.0
    for sigma in sigmas:
        gradients = [_gradient(image, sigma) for image in images]
        for high, gap in itertools.product((0.4, 0.55, 0.7, 0.8, 0.87, 0.93, 0.97, 0.99), (0.08, 0.2)):
            best = max(best, f_measure((_canny(g, high - gap, high) for g in gradients), truths))
    return best


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Print tuned Canny's F on every recipe and labelled set.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--truth", type=Path, help="a folder that holds one folder per labelled set")
    args = parser.parse_args()
    for name, recipe in scenes.SUITE.items():
        image, truth = scenes.simulate(recipe, args.seed)
        print(f"{name:14s}{tuned_canny([expert_input(image, recipe)], [truth]):.3f}", flush=True)
    for folder in sorted(args.truth.iterdir()) if args.truth else []:
        paths, truths = labelled_set(folder)
        print(f"{folder.name:14s}{tuned_canny([read_layers(path) for path in paths], truths):.3f}", flush=True)
