"""What a result says about itself, in memory and on disk."""

from typing import Any

import numpy as np

from bayesedge_core import labels

FORMAT_VERSION = 1
PROBABILITY_STEP = 0.004
"""The probability that one count stands for, in an output of bytes."""


def layer_attrs(name: str) -> dict[str, Any]:
    if name == "label":
        return {
            "long_name": "edge label",
            "flag_values": np.array([*labels.NAMES, labels.NOT_EVALUATED], np.uint8),
            "flag_meanings": " ".join([*labels.NAMES.values(), "not_evaluated"]),
        }
    if name == "probability":
        return {"long_name": "probability of an edge", "units": "1"}
    return {"long_name": name.replace("_", " ")}
