"""The scenes that are scored, and all that a detector is told about them."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.errors import NotGeoreferencedWarning
from scipy import ndimage

from scripts.training.aerial import is_held_out
from scripts.yardstick import scenes, score

LEARNED_FROM = "naip, learned from"


@dataclass(frozen=True)
class Case:
    name: str
    sources: Sequence[Any]  # what bayesedge is given
    settings: dict[str, str]
    images: Sequence[np.ndarray]  # what Canny is given
    truths: Sequence[np.ndarray]


def simulated(seeds: Sequence[int]) -> Iterator[Case]:
    for name, recipe in scenes.SUITE.items():
        images, truths = zip(*(scenes.simulate(recipe, seed) for seed in seeds), strict=True)
        settings = {"radiometry": "power"} if recipe.looks else {}
        yield Case(name, images, settings, [score.expert_input(image, recipe) for image in images], truths)


def labelled(truth: Path) -> Iterator[Case]:
    """Each folder is named after its sensor. The aerial scenes that `context` learned from are scored apart."""
    for folder in sorted(path for path in truth.iterdir() if path.is_dir()):
        with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
            scored = [
                (path, score.read_layers(path), known) for path, known in zip(*score.labelled_set(folder), strict=True)
            ]
        parts = {folder.name: scored}
        if folder.name == "naip":
            parts = {
                "naip, held out": [scene for index, scene in enumerate(scored) if is_held_out(index)],
                LEARNED_FROM: [scene for index, scene in enumerate(scored) if not is_held_out(index)],
            }
        for name, part in parts.items():
            paths, images, truths = zip(*part, strict=True)
            yield Case(name, paths, {"sensor": folder.name}, images, truths)


def blank(seed: int, size: int = 512) -> dict[str, tuple[np.ndarray, dict[str, str]]]:
    """Scenes with no boundary, and the settings that go with them."""
    rng = np.random.default_rng(seed)
    rows, cols = np.indices((size, size))
    # Four looks, each the power of a complex field that the beam has blurred over about two pixels.
    speckle = (ndimage.gaussian_filter(rng.normal(size=(8, size, size)), (0, 1, 1)) ** 2).mean(axis=0)
    return {
        "white noise": (rng.normal(size=(size, size)), {}),
        "correlated speckle": (speckle, {"radiometry": "power"}),
        "smooth ramp": (cols + 0.4 * rows + rng.normal(size=(size, size)), {}),
    }
