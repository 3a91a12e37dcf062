"""Generates a scene to try things on: farmland, a river and a coast, with a corner beyond the swath.

python -m scripts.demo_scene OUT.tif
"""

import argparse
from pathlib import Path

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.transform import from_origin
from scipy import ndimage, spatial

SHAPE = (440, 540)
NOISE = 0.004
"""In reflectance, like all the levels here."""
_FINE = 2  # The ground is drawn this much finer than the pixels, which then mix what they cover.
_SCALE = 1e-4
_CROPS = (0.15, 0.21, 0.27, 0.33, 0.39, 0.45)

Plane = NDArray[np.float64]


def _relief(rng: np.random.Generator, shape: tuple[int, ...], *widths: float) -> Plane:
    """Smooth random ground of unit spread, with less height at each narrower width."""
    frequencies = np.add.outer(np.fft.fftfreq(shape[0]) ** 2, np.fft.rfftfreq(shape[1]) ** 2)
    gain = sum(width**1.8 * np.exp(-2 * (np.pi * width * _FINE) ** 2 * frequencies) for width in widths)
    relief = np.fft.irfft2(np.fft.rfft2(rng.normal(size=shape)) * gain, shape)
    return (relief - relief.mean()) / relief.std()


def _farmland(rng: np.random.Generator, rows: Plane, cols: Plane) -> Plane:
    """Estates, each divided into strips and fields along a direction of its own. Some have round, irrigated fields."""
    sites = np.indices((4, 5)).reshape(2, -1).T * 125.0 + rng.uniform(-10, 70, (20, 2))
    estates = spatial.KDTree(sites).query(np.stack([rows, cols], axis=-1))[1]
    ground = np.empty(rows.shape)
    for estate, (row, col) in enumerate(sites):
        inside, angle = estates == estate, rng.choice([0, 0, 0.3, -0.45, 0.78])
        turned = ((cols[inside] - col) + 1j * (rows[inside] - row)) * np.exp(1j * angle) + 1000 + 1000j
        strip = np.searchsorted(np.cumsum(rng.uniform(20, 42, 99)), turned.real)
        field = ((turned.imag + rng.uniform(0, 99, 100)[strip]) / rng.uniform(30, 75, 100)[strip]).astype(int)
        ground[inside] = (rng.choice(_CROPS, (100, 100)) + rng.normal(0, 0.008, (100, 100)))[strip, field]
    for row, col in ((305, 395), (305, 447), (357, 395), (357, 447), (357, 499)):
        ground[np.hypot(rows - row, cols - col) < 23] = rng.uniform(0.5, 0.55)
    return ground


def reflectance(seed: int = 3) -> Plane:
    """The scene in the near infrared, where water is dark. It is NaN beyond the swath."""
    rng = np.random.default_rng(seed)
    rows, cols = np.indices((SHAPE[0] * _FINE, SHAPE[1] * _FINE)) / _FINE
    ground = _farmland(rng, rows, cols) + 0.004 * _relief(rng, rows.shape, 8, 2)
    inland = cols - 190 + 0.42 * (rows - 220) + 34 * _relief(rng, rows.shape, 34, 12, 4)
    inland = np.maximum(inland, 20 - np.hypot(rows - 110, 1.3 * (cols - 85)) + 7 * _relief(rng, rows.shape, 8, 3))
    course = rows - 235 + 0.2 * (cols - 200) - 26 * np.sin(cols / 31) - 9 * np.sin(cols / 17 + 1)
    from_river = ndimage.distance_transform_edt(np.abs(course) > 1) / _FINE - (2 + 14 * np.exp((170 - cols) / 60))
    ground[np.minimum(inland - 12, from_river - 8) < 0] = 0.3  # meadows, which nobody ploughs
    water = np.minimum(inland, from_river) < 0
    ground[water] = (0.03 + 0.05 * np.exp(np.minimum(inland, 0) / 30))[water]
    seen = ndimage.gaussian_filter(ground, 0.3 * _FINE).reshape(SHAPE[0], _FINE, SHAPE[1], _FINE).mean(axis=(1, 3))
    beyond = (cols - 1.1 * rows > SHAPE[1] - 105)[::_FINE, ::_FINE]
    return np.where(beyond, np.nan, seen + rng.normal(0, NOISE, SHAPE))


def write(path: Path) -> None:
    counts = np.nan_to_num(reflectance() / _SCALE).round().astype(np.uint16)
    place = {"crs": "EPSG:32631", "transform": from_origin(500_000, 5_700_000, 10, 10)}
    with rasterio.open(
        path, "w", "GTiff", *SHAPE[::-1], 1, dtype="uint16", nodata=0, compress="deflate", **place
    ) as file:
        file.write(counts, 1)
        file.scales, file.descriptions = [_SCALE], ["nir"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", type=Path, metavar="OUT.tif")
    write(parser.parse_args().target)
