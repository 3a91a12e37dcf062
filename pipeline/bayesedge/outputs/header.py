"""The header of a Cloud Optimized GeoTIFF: every level's directory, ahead of all pixels."""

from collections.abc import Sequence
from io import BytesIO
from itertools import repeat
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from bayesedge.outputs.codecs import TIFF_CODES
from bayesedge.outputs.pyramid import Pyramid
from bayesedge.outputs.tags import COLOUR_MAP, NODATA, Tag

# GDAL reports LAYOUT=COG for a file that has this between its signature and its first directory.
_PROMISE = (
    b"LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)
_STRUCTURE = b"GDAL_STRUCTURAL_METADATA_SIZE=%06d bytes\n%s" % (len(_PROMISE), _PROMISE)
_FRAME = 4


def framed(tile: bytes) -> tuple[bytes, ...]:
    """A tile between the leader and trailer that let GDAL fetch it in one request."""
    return len(tile).to_bytes(_FRAME, "little"), tile, tile[-_FRAME:]


def header(pyramid: Pyramid, sizes: Sequence[NDArray[np.int64]], tags: Sequence[Tag], *, bigtiff: bool) -> bytes:
    """`sizes` holds each level's tile sizes by band, row and column. The tiles follow, framed, last level first."""
    file = _empty_levels(pyramid, sizes, tags, bigtiff)
    with tifffile.TiffFile(file, mode="r+") as tiff:
        pages = [page.aspage().tags for page in tiff.pages]
        for page, counts in zip(pages, sizes, strict=True):
            # Counts first: they may not fit the type that tifffile chose, and then the header grows.
            page["TileByteCounts"].overwrite(counts.ravel().tolist(), dtype="I")
            page["Compression"].overwrite(TIFF_CODES[pyramid.codec.name])
            if COLOUR_MAP in page:
                page["PhotometricInterpretation"].overwrite(tifffile.PHOTOMETRIC.PALETTE)
        start = len(file.getvalue())
        for page, counts in zip(reversed(pages), reversed(sizes), strict=True):
            ends = start + (_FRAME + counts.ravel() + _FRAME).cumsum()
            page["TileOffsets"].overwrite((ends - _FRAME - counts.ravel()).tolist())
            start = int(ends[-1])
    return file.getvalue()


def _empty_levels(pyramid: Pyramid, sizes: Sequence[NDArray[np.int64]], tags: Sequence[Tag], bigtiff: bool) -> BytesIO:
    file = BytesIO()
    with tifffile.TiffWriter(file, bigtiff=bigtiff, byteorder="<") as writer:
        file.write(_STRUCTURE)
        for index, (level, counts) in enumerate(zip(pyramid.levels, sizes, strict=True)):
            bands = len(counts)
            several: dict[str, Any] = {"planarconfig": "separate", "extrasamples": [0] * (bands - 1)}
            writer.write(
                repeat(b"", counts.size),
                shape=(bands, level.height, level.width)[bands == 1 :],
                dtype=pyramid.layers[0].dtype,
                tile=(level.tile, level.tile),
                # Stand-ins: tifffile would look for a ZSTD codec, and allows a palette only for a lone band.
                compression="zlib",
                photometric="minisblack",
                subfiletype=int(index > 0),
                extratags=[tag for tag in tags if index == 0 or tag[0] in (COLOUR_MAP, NODATA)],
                metadata=None,
                software=False,
                **(several if bands > 1 else {}),
            )
    file.seek(0)
    return file
