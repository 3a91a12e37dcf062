"""Fingerprints of what a scene's outputs are made from, taken without reading its pixels."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, urlsplit
from urllib.request import Request, urlopen

from rasterio.io import DatasetReader

from bayesedge.jobs.job import EDGES, ITEM, Job
from bayesedge.jobs.marks import digest, item_essence
from bayesedge.redaction import redact
from bayesedge.sources import locations
from bayesedge.sources.access import Access, file_name, is_remote, retried, s3_endpoint, stamp
from bayesedge.sources.stac import MAX_ITEM_BYTES, read_json

_HEAD_BYTES = 16384
_SECONDS = 60
_MOST_BLOCKS = 1024
_RASTERS = (".tif", ".tiff", ".jp2", ".vrt")
_RASTER_SETTINGS = ("mask", "prior")


class Fingerprints:
    def __init__(self, job: Job, access: Access) -> None:
        self._job, self._access = job, access
        settings = job.settings
        # Less the defaults, so that a version with one more setting finds its outputs up to date.
        values = settings.model_dump(mode="json", exclude_defaults=True, exclude={"description"})
        arrays = [_array_digest(getattr(settings, key)) for key in _RASTER_SETTINGS if values.get(key) == "<array>"]
        self.files = [text for text in _texts(values) if _is_local_file(text)]
        """The local files that the settings name."""
        remote = [settings.prior] if isinstance(settings.prior, str) and is_remote(settings.prior) else []
        stamps = [self._stamp(file) for file in (*self.files, *remote)]
        self._settings = digest([self._portable(values), sorted(settings.shipped & values.keys()), arrays, stamps])
        self._options = {kind: self._options_of(kind) for kind in job.templates}

    def of(self, source: Any) -> dict[str, str]:
        """By kind of output."""
        if isinstance(source, str) and file_name(source).suffix.lower() in (".json", ".geojson"):
            # A catalogue signs an Item's assets anew each time, so its text says nothing.
            item, files = (
                read_json(source, self._access, MAX_ITEM_BYTES),
                locations(source, self._job.settings, self._access.sign)[1:],
            )
        else:
            item, files = source, locations(source, self._job.settings, self._access.sign)
        named = item_essence(item) if isinstance(item, Mapping) else item
        scene = digest([self._portable(named), [(self._portable(file), self._stamp(file)) for file in files]])
        edges = digest([scene, self._settings, self._options[EDGES]])
        return {kind: edges if kind in (EDGES, ITEM) else digest([edges, each]) for kind, each in self._options.items()}

    def _options_of(self, kind: str) -> Any:
        file = self._job.file
        if kind in (EDGES, ITEM):
            return file.write.model_dump(exclude_defaults=True, exclude={"stac"})
        options = getattr(file, kind).model_dump(exclude_defaults=True, exclude={"output"})
        within = options.get("within")
        return options, stamp(str(self._job.folder / within)) if isinstance(within, str) else None

    def _portable(self, value: Any) -> str:
        """Free of tokens, and of where the job's folder lies."""
        return digest([redact(text).removeprefix(f"{self._job.folder}/") for text in _texts(value)])

    def _stamp(self, location: str) -> Any:
        if is_remote(location):
            return _remote_stamp(location, self._access)
        return _folder_stamp(location) if Path(location).is_dir() else stamp(location)


def _texts(value: Any) -> Iterator[str]:
    """Every key and value, however deep."""
    if isinstance(value, Mapping | list | tuple):
        yield "["
        for each in sorted(value.items()) if isinstance(value, Mapping) else value:
            yield from _texts(each)
        yield "]"
    else:
        yield str(value)


def _is_local_file(text: str) -> bool:
    return text.startswith("/") and os.path.exists(text)  # noqa: PTH110  Unlike Path.exists, it takes any text.


def _array_digest(array: Any) -> str:
    from dask.base import tokenize

    return str(tokenize(array))


def _folder_stamp(folder: str) -> str:
    files = sorted(os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)  # noqa: PTH118
    return digest([(file[len(folder) :], stamp(file)) for file in files])


def _remote_stamp(location: str, access: Access) -> Any:
    """The server's word on the version. Where only GDAL knows the way in, the raster's header has to do."""

    def ask(_: bool) -> Any:
        url = re.sub(r"^/vsis3/", "s3://", access.signed(location)).removeprefix("/vsicurl/")
        if url.startswith("s3://") and _is_s3fs_configured(access):
            return _object_stamp(url)
        return _http_stamp(url) if url.startswith(("http://", "https://")) else None

    answer = retried(ask, location)
    if answer is None and file_name(location).suffix.lower() in _RASTERS:
        return access.anew(location).with_file(location, "", _header_stamp)
    return answer


def _http_stamp(url: str) -> Any:
    if urlsplit(url).username:
        return None
    # A GET, since a signature for one does not hold for a HEAD.
    request = Request(quote(url, safe="%/:=&?~#+!$,;'@()*[]"), headers={"Range": f"bytes=0-{_HEAD_BYTES - 1}"})
    try:
        with urlopen(request, timeout=_SECONDS) as answer:
            headers, head = answer.headers, answer.read(_HEAD_BYTES)
    except HTTPError as error:
        error.close()
        if error.code < 500 and error.code not in (408, 429):  # Opening it has just worked, with GDAL's credentials.
            return None
        raise
    size = (headers["Content-Range"] or "").rpartition("/")[2] or headers["Content-Length"] or ""
    if size.isdecimal() and len(head) < min(int(size), _HEAD_BYTES):
        raise ConnectionError("the answer was cut short")
    return size, headers["ETag"] or headers["Last-Modified"], hashlib.sha256(head).hexdigest()


def _is_s3fs_configured(access: Access) -> bool:
    """Whether s3fs is there, and would go where GDAL does."""
    usual = s3_endpoint()
    own = [key for key, value in access.options.items() if key.startswith("AWS_") and usual.get(key) != value]
    return not own and "AWS_S3_ENDPOINT" not in os.environ and find_spec("s3fs") is not None


def _object_stamp(url: str) -> Any:
    import fsspec

    is_public = os.environ.get("AWS_NO_SIGN_REQUEST", "").upper() in ("YES", "TRUE", "ON", "1")
    store = fsspec.filesystem("s3", anon=is_public, use_listings_cache=False)
    info = store.info(url)
    objects = store.find(url, detail=True).values() if info["type"] == "directory" else [info]
    return digest(sorted((each["name"], each["size"], each.get("ETag")) for each in objects))


def _header_stamp(file: DatasetReader) -> str:
    """The compressed sizes of a TIFF's blocks change with almost any change of pixels."""
    blocks = (f"BLOCK_SIZE_{col}_{row}" for (row, col), _ in islice(file.block_windows(1), _MOST_BLOCKS))
    sizes = [file.get_tag_item(block, "TIFF", bidx=1) for block in blocks]
    return digest([dict(file.profile), file.tags(), file.scales, file.offsets, sizes])
