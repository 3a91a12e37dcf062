"""Simulated field mosaics whose true boundaries are known.

python scenes.py OUT.tif [--size 10980] [--seed 0]    write a Sentinel-2-like timing tile
"""

from __future__ import annotations

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
from rasterio.transform import from_origin
from scipy import ndimage, spatial

MEAN = 2000.0
CONTRAST = 300.0  # standard deviation of the field levels


@dataclass(frozen=True)
class Recipe:
    """How a scene is degraded. `snr` is field variance over noise variance."""

    snr: float
    layers: int = 1  # bands or dates
    blur: float = 0.6  # Gaussian point-spread sigma, in pixels
    texture: float = 0.08  # in-field variation, as a share of CONTRAST
    looks: float | None = None  # gamma speckle in place of additive noise
    impulses: float = 0.0  # share of pixels replaced by a random value
    clouds: float = 0.0  # share of each layer that is missing (NaN)
    field_px: int = 32  # mean field width


SUITE = {
    "clean": Recipe(snr=100),
    "snr10": Recipe(snr=10),
    "snr2": Recipe(snr=2),
    "blurred": Recipe(snr=10, blur=1.5),
    "small-fields": Recipe(snr=10, field_px=12),
    "four-bands": Recipe(snr=2, layers=4),
    "cloudy-dates": Recipe(snr=1, layers=8, clouds=0.35),
    "speckle": Recipe(snr=np.inf, looks=4.4),
    "impulses": Recipe(snr=30, impulses=0.03),
}


def fields(size: int, field_px: int, rng: np.random.Generator) -> np.ndarray:
    """Label image of Voronoi cells with gently curved sides."""
    sites = rng.uniform(0, size, (max(2, (size // field_px) ** 2), 2))
    grid = np.indices((size, size)).astype(float)
    for axis in grid:
        warp = ndimage.gaussian_filter(rng.normal(size=axis.shape), 24)
        axis += 3 * warp / warp.std()
    _, nearest = spatial.KDTree(sites).query(grid.reshape(2, -1).T)
    return nearest.reshape(size, size)


def boundaries(regions: np.ndarray) -> np.ndarray:
    """True at (i, j) where the 2x2 window anchored there spans two regions."""
    anchor = regions[:-1, :-1]
    mixed = (anchor != regions[:-1, 1:]) | (anchor != regions[1:, :-1]) | (anchor != regions[1:, 1:])
    return np.pad(mixed, ((0, 1), (0, 1)))


def simulate(recipe: Recipe, seed: int, size: int = 512) -> tuple[np.ndarray, np.ndarray]:
    """Return a float32 (layer, y, x) image and its boundary mask."""
    rng = np.random.default_rng(seed)
    regions = fields(size, recipe.field_px, rng)
    shared = rng.normal(size=regions.max() + 1)
    bands = []
    for _ in range(recipe.layers):
        levels = 0.7 * shared + 0.714 * rng.normal(size=shared.size)
        grain = ndimage.gaussian_filter(rng.normal(size=regions.shape), 2)
        signal = ndimage.gaussian_filter(levels[regions] + recipe.texture * grain / grain.std(), recipe.blur)
        if recipe.looks:
            band = 0.1 * np.exp(0.7 * signal) * rng.gamma(recipe.looks, 1 / recipe.looks, signal.shape)
        else:
            band = MEAN + CONTRAST * (signal + rng.normal(size=signal.shape) / np.sqrt(recipe.snr))
        hit = rng.random(band.shape) < recipe.impulses
        band[hit] = rng.uniform(MEAN - 4 * CONTRAST, MEAN + 4 * CONTRAST, hit.sum())
        if recipe.clouds:
            cover = ndimage.gaussian_filter(rng.normal(size=band.shape), 10)
            band[cover < np.quantile(cover, recipe.clouds)] = np.nan
        bands.append(band)
    return np.array(bands, np.float32), boundaries(regions)


def timing_image(seed: int) -> np.ndarray:
    """The 2048 x 2048 uint8 scene for in-memory timings. Its rivals are `cv2.Canny(image, 30, 60)` on one
    thread and `skimage.feature.canny(image)`."""
    image, _ = simulate(SUITE["clean"], seed, 1024)
    return np.tile(np.clip(128 + (image[0] - MEAN) / 10, 0, 255).astype("uint8"), (2, 2))


def write_timing_tile(path: Path, size: int, seed: int) -> None:
    """Write uint16, DEFLATE, 1024-pixel blocks and a nodata corner, as Sentinel-2 COGs come."""
    rng = np.random.default_rng(seed)
    clean, _ = simulate(Recipe(snr=np.inf), seed, 1024)
    profile = {
        "driver": "GTiff", "width": size, "height": size, "count": 1, "dtype": "uint16", "nodata": 0,
        "crs": "EPSG:32633", "transform": from_origin(399960, 5100000, 10, 10),
        "tiled": True, "blockxsize": 1024, "blockysize": 1024, "compress": "deflate", "predictor": 2,
    }  # fmt: skip
    with rasterio.open(path, "w", **profile) as tile:
        for _, window in tile.block_windows():
            block = np.rot90(clean[0], rng.integers(4))[: window.height, : window.width]
            rows, cols = np.indices(block.shape)
            outside = (rows + window.row_off) + 3 * (cols + window.col_off) < size // 2
            noisy = block + rng.normal(0, CONTRAST / 10, block.shape)
            tile.write(np.where(outside, 0, noisy).astype("uint16"), 1, window=window)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write a Sentinel-2-like timing tile.")
    parser.add_argument("path", type=Path)
    parser.add_argument("--size", type=int, default=10980)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    write_timing_tile(args.path, args.size, args.seed)
