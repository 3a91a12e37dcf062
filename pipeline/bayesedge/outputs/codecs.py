"""Compresses tiles."""

import threading
import zlib
from dataclasses import dataclass
from typing import Any

import zstandard
from numpy.typing import NDArray

TIFF_CODES = {"ZSTD": 50000, "DEFLATE": 8, "NONE": 1}
GREATEST_LEVELS = {"ZSTD": 22, "DEFLATE": 9, "NONE": 0}

_compressors = threading.local()  # One may not be shared between threads, and making one costs as much as a tile.


@dataclass(frozen=True)
class Codec:
    name: str = "ZSTD"
    level: int = 1

    def compress(self, pixels: NDArray[Any]) -> bytes:
        if self.name == "ZSTD":
            return _compressor(self.level).compress(pixels.data)
        return zlib.compress(pixels.data, self.level) if self.name == "DEFLATE" else pixels.tobytes()


def _compressor(level: int) -> zstandard.ZstdCompressor:
    by_level: dict[int, zstandard.ZstdCompressor] = _compressors.__dict__.setdefault("by_level", {})
    if level not in by_level:
        by_level[level] = zstandard.ZstdCompressor(level)
    return by_level[level]
