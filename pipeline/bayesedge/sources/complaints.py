"""Listens to what GDAL logs, since it carries on past some failed reads.

A TIFF whose header arrives in part opens without its mask or its nodata, and says so only in the log.
"""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from bayesedge.redaction import redact

_FAILED_READ = re.compile(r"TIFF\w+:[^']*(IO error|Can ?not (read|seek)|Failed to read|(Read|Seek) error)[^']*")
_heard: ContextVar[list[str] | None] = ContextVar("heard", default=None)


@contextmanager
def failed_reads_raised() -> Iterator[None]:
    heard: list[str] = []
    token = _heard.set(heard)
    try:
        yield
    finally:
        _heard.reset(token)
    if heard:
        raise OSError(heard[0])


def _listen(record: logging.LogRecord) -> bool:
    """Note a failed read, take the tokens out of URLs, and pass on only what would have been logged without us."""
    record.msg, record.args = redact(record.getMessage()), None
    heard = _heard.get()
    if heard is not None and (failure := _FAILED_READ.search(record.msg)):
        heard.append(failure[0])
    return logging.getLogger("rasterio").isEnabledFor(record.levelno)


for _logger in map(logging.getLogger, ("rasterio._env", "rasterio._err")):
    _logger.setLevel(logging.INFO)  # The level at which rasterio logs GDAL's errors.
    _logger.addFilter(_listen)
