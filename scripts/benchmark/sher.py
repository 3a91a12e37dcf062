"""Sher's detectors on the timing image, on one core, against the two Cannys."""

from functools import partial

import cv2
import dask
from skimage import feature

import bayesedge
from scripts.benchmark.harness import Bench, race
from scripts.yardstick import scenes

GIVEN = {"levels": 256, "value_range": (0, 255), "noise_variance": 9}  # The image's own noise is σ = 3.
SLOWER = {
    "σ = 1": {"noise_variance": 1},
    "σ = 16": {"noise_variance": 256},
    "a mixture of σ = 4, 8 and 16": {"mixture": [{"noise_variance": sigma**2} for sigma in (4, 8, 16)]},
    "the histogram's grey levels": {"grey_levels": "histogram"},
    "replacement noise": {"replacement": 0.01},
}
BARS = {"interior": ("cv2.Canny", 1), "gradient": ("cv2.Canny", 1), "boundary": ("scikit-image's Canny", 1 / 3)}


def run(bench: Bench) -> None:
    image = scenes.timing_image(bench.seed)
    cv2.setNumThreads(1)
    rivals = {"cv2.Canny": partial(cv2.Canny, image, 30, 60), "scikit-image's Canny": partial(feature.canny, image)}
    with dask.config.set(scheduler="synchronous", num_workers=1):
        for detector, (rival, bar) in BARS.items():
            ours = partial(bayesedge.detect, image, detector=detector, **GIVEN)
            seconds = race({"ours": ours, rival: rivals[rival]}, rounds=3 if detector == "boundary" else 15)
            speed = seconds[rival] / seconds["ours"]
            bench.report(f"`{detector}` through `detect`, against {rival}", speed, "times", at_least=bar)
        for detector in BARS:
            part = image[:256, :256] if detector == "boundary" else image[:1024, :1024]
            for name, settings in SLOWER.items():
                model = bayesedge.fit(part, detector=detector, **GIVEN | settings)
                ours = partial(bayesedge.detect, part, sensor=model, detector=detector, **settings)
                seconds = race({"ours": ours}, rounds=2)
                bench.report(f"`{detector}` with {name}", part.size / seconds["ours"] / 1e6, "Mpx/s")
