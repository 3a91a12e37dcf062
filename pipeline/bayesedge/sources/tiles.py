"""Lazy arrays whose chunks follow a file's blocks, so that each block is decoded once."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from math import ceil, log2, prod, sqrt
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesedge.execution import current_client
from bayesedge.scene import Array
from bayesedge_core.errors import SettingsError

_SIDE = 1024
# On a cluster the scheduler and the client work half as hard as the workers at 1024, and a sixth as hard at 4096.
_CLUSTER_SIDE = 4096
_CLUSTER_CHUNKS = 6  # A scene with fewer gets half that side, so that it still spreads over several workers.
_LEAST_SIDE = 256
_CHUNK_BYTES = 8 << 20
_MOST_CHUNKS = 2500  # Of one layer. A vast scene gets larger chunks, so that its graph stays small.
_GREATEST_SIDE = 8192


Read = Callable[[tuple[slice, ...]], NDArray[Any]]


@dataclass(frozen=True)
class _Part:
    """Part of what `read` can read, as `dask.array.from_array` wants it."""

    read: Read
    spans: tuple[slice, ...]
    dtype: np.dtype[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(span.stop - span.start for span in self.spans)

    @property
    def ndim(self) -> int:
        return len(self.spans)

    def __getitem__(self, key: tuple[slice, ...]) -> NDArray[Any]:
        parts = [range(span.start, span.stop)[part] for span, part in zip(self.spans, key, strict=True)]
        return self.read(tuple(slice(part.start, part.stop) for part in parts))


@dataclass(frozen=True)
class Stored:
    """An array on disk, shaped (..., row, column), and the shape of the blocks that are decoded whole."""

    read: Read
    shape: tuple[int, ...]
    blocks: tuple[int, ...]
    dtype: np.dtype[Any]
    version: object
    """What changes when the file does."""

    def lazy(self, window: tuple[slice, slice], side: int | None) -> Array:
        # Windows in one strip or large tile ask for the same read, so that it is done once for all of them.
        read = [
            slice(span.start // block * block, min(ceil(span.stop / block) * block, size))
            if block > _LEAST_SIDE
            else span
            for span, block, size in zip(window, self.blocks[-2:], self.shape[-2:], strict=True)
        ]
        pixels = prod(span.stop - span.start for span in read)
        side = side or default_side(pixels, prod(self.blocks[:-2]) * self.dtype.itemsize)
        array = self._in_chunks((*(slice(0, size) for size in self.shape[:-2]), *read), side)
        array = array[(..., *map(within, window, read))]
        if prod(array.chunksize[-2:]) > 4 * max(side, _SIDE) ** 2:
            # What follows the read needs several times a chunk's memory, which must not grow with a huge block.
            return array.rechunk({-2: _rows(side, array.chunksize[-1])})
        return array

    def _in_chunks(self, spans: tuple[slice, ...], side: int) -> Array:
        import dask.array as da
        from dask.base import tokenize

        across = _multiple(self.blocks[-1], side)
        down = _multiple(self.blocks[-2], _rows(side, across))
        chunks = tuple(map(_cut, spans, (*self.blocks[:-2], down, across)))
        return da.from_array(
            _Part(self.read, spans, self.dtype),
            chunks,
            name=f"read-{tokenize(self.read, self.version, spans, chunks)}",
            asarray=False,
            fancy=False,
            meta=np.empty((0,) * len(spans), self.dtype),
            inline_array=True,
        )


def within(span: slice, outer: slice) -> slice:
    """A span, counted from the start of one that holds it."""
    return slice(span.start - outer.start, span.stop - outer.start)


def is_lazy(array: Array) -> bool:
    return not isinstance(array, np.ndarray)


def lazy(array: Array, chunks: Any) -> Array:
    """The array in these chunks, be it in memory or lazy already."""
    import dask.array as da

    return array.rechunk(chunks) if is_lazy(array) else da.from_array(array, chunks)


def chunks_by_axis(chunks: Any, dims: tuple[Hashable, ...]) -> dict[int, Any]:
    """The chunks that a user asks for: one size, one for rows and one for columns, or a mapping from dimensions."""
    if chunks is None:
        return {}
    by_dim: dict[Hashable, Any]
    if isinstance(chunks, Integral | str):
        by_dim = dict.fromkeys(dims[-2:], chunks)
    elif isinstance(chunks, tuple | list) and 2 <= len(chunks) <= len(dims):
        by_dim = dict(zip(dims[-len(chunks) :], chunks, strict=True))
    else:
        by_dim = dict(chunks) if isinstance(chunks, Mapping) else {None: None}
    if not all(dim in dims and _is_size(size) for dim, size in by_dim.items()):
        raise SettingsError(
            f"chunks={chunks!r} is not valid. Give a number of pixels, (rows, columns), or a mapping from {dims}."
        )
    return {dims.index(dim): size for dim, size in by_dim.items()}


def _is_size(size: Any) -> bool:
    return isinstance(size, tuple) or size in (-1, "auto") or (isinstance(size, Integral) and int(size) > 0)


def default_side(pixels: int, pixel_bytes: int) -> int:
    """The side of a chunk, for a layer of so many pixels that each stand for so many bytes."""
    side, most_bytes = _SIDE, _CHUNK_BYTES
    if current_client():
        side = _CLUSTER_SIDE if pixels >= _CLUSTER_CHUNKS * _CLUSTER_SIDE**2 else _CLUSTER_SIDE // 2
        most_bytes = 4 * _CHUNK_BYTES
    while side > _LEAST_SIDE and side * side * pixel_bytes > most_bytes:
        side //= 2
    while side < min(sqrt(pixels / _MOST_CHUNKS), _GREATEST_SIDE):
        side *= 2
    return side


def _rows(side: int, width: int) -> int:
    """The height of a chunk. For a wide one it is a power of two, which fits the tiles of an output."""
    return 1 << ceil(log2(max(side * side / width, 1))) if width > 2 * side else side


def _multiple(block: int, about: int) -> int:
    return block * max(round(about / block), 1)


def _cut(span: slice, step: int) -> tuple[int, ...]:
    """The lengths of a span's pieces, when it is cut at the multiples of `step`."""
    if span.stop - span.start <= step:
        return (span.stop - span.start,)
    cuts = range(span.start // step * step + step, span.stop, step)
    return tuple(np.diff([span.start, *cuts, span.stop]).tolist())
