"""Learn the context detector's weights.

python -m scripts.training AERIAL_FOLDER [--out bayesedge_core/context] [--steps N] [--seed 0] [--checkpoint FILE]
"""

import argparse
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import torch

from bayesedge_core.context.network import Weights
from scripts.training.aerial import Aerial
from scripts.training.batches import batches, prepared
from scripts.training.calibration import calibrate
from scripts.training.export import export
from scripts.training.learning import learn
from scripts.training.network import Network

STEPS = 80_000
EXPORT_STEPS = 40
CALIBRATION_SCENES = 1500


def main() -> None:
    parser = argparse.ArgumentParser(description="Learn the context detector's weights.")
    parser.add_argument("aerial", type=Path, help="the folder of labelled aerial scenes")
    parser.add_argument("--out", type=Path, default=Path("bayesedge_core/context"))
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--checkpoint", type=Path, help="where to keep PyTorch's weights as they are learned")
    args = parser.parse_args()
    # One thread, so that sums are taken in one order and a seed gives the same weights again.
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    torch.manual_seed(args.seed)
    learning, exporting, calibrating = np.random.default_rng(args.seed).spawn(3)
    aerial, network = Aerial(args.aerial), Network()
    for _ in learn(network, batches(learning, aerial), args.steps):
        if args.checkpoint:
            torch.save(network.state_dict(), args.checkpoint)
    args.out.mkdir(parents=True, exist_ok=True)
    export(network, islice(batches(exporting, aerial), EXPORT_STEPS), args.out)
    fresh = (prepared(calibrating, aerial) for _ in range(CALIBRATION_SCENES))
    np.savez(args.out / "calibration.npz", **calibrate(Weights.read(args.out), fresh))


if __name__ == "__main__":
    main()
