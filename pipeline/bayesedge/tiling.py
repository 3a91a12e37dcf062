"""Applies a detector to every chunk of a scene, with `map_overlap`."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from operator import getitem
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesedge.scene import Array, Scene
from bayesedge_core.blocks import Decider
from bayesedge_core.detector import Detector
from bayesedge_core.errors import SettingsError


@dataclass(frozen=True)
class Arranged:
    """A scene's arrays with their axes in the order (*kept, *pooled, row, column)."""

    inputs: dict[str, Array]
    """`values`, and `missing` and `prior` where there are such. Their leading axes may have length 1."""
    kept: tuple[Hashable, ...]
    band_axis: int

    @classmethod
    def of(cls, scene: Scene, pool: Sequence[str], prior: Array | None) -> "Arranged":
        leading = scene.dims[:-2]
        if strangers := [dim for dim in pool if dim not in leading]:
            names = ", ".join(map(str, leading))
            raise SettingsError(f"pool names {strangers[0]}, but the dimensions that can be pooled are {names}.")
        # A lone band is no dimension worth keeping.
        kept = tuple(dim for dim in leading if dim not in pool and (dim != "band" or len(scene.bands) > 1))
        order = [*kept, *(dim for dim in leading if dim not in kept), *scene.dims[-2:]]
        axes = [scene.dims.index(dim) for dim in order]
        inputs = {"values": scene.values, "missing": scene.missing, "prior": prior}
        if prior is not None:
            inputs["prior"] = prior[(None,) * len(leading)]
        if axes != sorted(axes):
            inputs = {name: array if array is None else array.transpose(axes) for name, array in inputs.items()}
        return cls({name: array for name, array in inputs.items() if array is not None}, kept, order.index("band"))


@dataclass(frozen=True)
class _Chunking:
    """What a chunk needs to know to find its place."""

    names: tuple[str, ...]
    starts: tuple[tuple[int, ...], ...]
    """Along each axis, where every chunk starts and the last one ends."""
    kept: int
    band_axis: int


def layer_dtypes(detector: Detector[Any]) -> dict[str, Any]:
    return {"label": np.uint8, "probability": np.float32} | dict.fromkeys(detector.extra_layers, np.float32)


def apply(arranged: Arranged, detector: Detector[Any], decider: Any) -> dict[str, Array]:
    """The detector's layers, shaped (*kept, row, column). `decider` is a Delayed if the scene is lazy."""
    values, kept = arranged.inputs["values"], len(arranged.kept)
    if isinstance(values, np.ndarray):  # A scene in memory is its own only chunk.
        whole = _Chunking(tuple(arranged.inputs), tuple((0, size) for size in values.shape), kept, arranged.band_axis)
        return _detect_chunk(whole, *arranged.inputs.values(), decider=decider, block_id=(0,) * (kept + 2))

    import dask.array as da
    from dask.array.overlap import ensure_minimum_chunksize

    reach = max(detector.halo)
    spatial = [ensure_minimum_chunksize(min(reach, sum(sizes)), sizes) for sizes in values.chunks[-2:]]
    chunks = (*values.chunks[:kept], *((size,) for size in values.shape[kept:-2]), *spatial)
    inputs = [
        da.asarray(array).rechunk(
            [own if size == sum(own) else 1 for own, size in zip(chunks, array.shape, strict=True)]
        )
        for array in arranged.inputs.values()
    ]
    starts = tuple(tuple(accumulate(sizes, initial=0)) for sizes in chunks)
    tiles = da.map_overlap(
        partial(_detect_chunk, _Chunking(tuple(arranged.inputs), starts, kept, arranged.band_axis)),
        *inputs,
        decider=decider,
        depth={axis: detector.halo for axis in (values.ndim - 2, values.ndim - 1) if len(chunks[axis]) > 1},
        boundary="none",
        trim=False,
        align_arrays=False,
        allow_rechunk=False,
        drop_axis=list(range(kept, values.ndim - 2)),
        chunks=(*chunks[:kept], *spatial),
        meta=np.empty((0,) * (kept + 2), object),
        name=f"detect-{_token(inputs, decider, arranged)}",
    )
    own_chunks = (*values.chunks[:kept], *values.chunks[-2:])
    return {
        name: tiles.map_blocks(getitem, name, meta=np.empty((0,) * tiles.ndim, dtype), token=name).rechunk(own_chunks)
        for name, dtype in layer_dtypes(detector).items()
    }


def _token(inputs: Sequence[Array], decider: Any, arranged: Arranged) -> str:
    from dask.base import tokenize

    return str(tokenize([array.name for array in inputs], decider.key, len(arranged.kept), arranged.band_axis))


def _detect_chunk(
    chunking: _Chunking, *blocks: NDArray[Any], decider: Decider, block_id: Sequence[int]
) -> dict[str, NDArray[Any]]:
    """Every layer of one chunk, from blocks that carry a halo wherever the scene goes on."""
    inputs = dict(zip(chunking.names, blocks, strict=True))
    values = inputs["values"]
    missing = np.broadcast_to(inputs["missing"], values.shape) if "missing" in inputs else None
    prior = _checked(inputs["prior"]) if "prior" in inputs else None
    spans = [starts[index : index + 2] for starts, index in zip(chunking.starts[-2:], block_id[-2:], strict=True)]
    before = decider.detector.halo[0]
    rows, cols = (slice(min(start, before), min(start, before) + stop - start) for start, stop in spans)
    shape = (*values.shape[: chunking.kept], rows.stop - rows.start, cols.stop - cols.start)
    out = {name: np.empty(shape, dtype) for name, dtype in layer_dtypes(decider.detector).items()}
    axis = chunking.band_axis
    first_band = chunking.starts[axis][block_id[axis]] if axis < chunking.kept else 0
    for place in np.ndindex(shape[:-2]):
        layers = [(*place, *pooled) for pooled in np.ndindex(values.shape[chunking.kept : -2])]
        decider.decide(
            [values[layer] for layer in layers],
            [first_band + layer[axis] for layer in layers],
            (rows, cols),
            (spans[0][0], spans[1][0]),
            {name: array[place] for name, array in out.items()},
            None if missing is None else [missing[layer] for layer in layers],
            prior,
        )
    return out


def _checked(prior: NDArray[Any]) -> NDArray[Any]:
    wrong = prior[(prior < 0) | (prior > 1)]
    if wrong.size:
        raise SettingsError(f"The prior raster holds {wrong[0]:g}, but a prior lies between 0 and 1.")
    return prior.reshape(prior.shape[-2:])
