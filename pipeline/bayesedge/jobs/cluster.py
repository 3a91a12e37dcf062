"""Where a job computes, and how many scenes it keeps in flight there."""

import logging
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import dask.threaded

from bayesedge import execution
from bayesedge_core.errors import SceneError, SettingsError

logger = logging.getLogger(__name__)

_MOST_IN_FLIGHT = 32


@contextmanager
def computing(client: Any, choice: str | None) -> Iterator[Any]:
    """Compute on the client, or else as chosen, or else on the active client or threads. Yields the client, if any."""
    with ExitStack() as stack:
        if client is None and choice is None:
            client = execution.current_client()
        elif client is None and choice and choice != "threads":
            client = stack.enter_context(execution.connect(choice, set_as_default=False))
        if client is None:
            # One pool for all scenes. Dask would start one for each thread that computes.
            pool = ThreadPoolExecutor(execution.threads())
            stack.callback(pool.shutdown, wait=False)
            get = partial(dask.threaded.get, pool=pool)
        else:
            get = client.get
        stack.callback(execution.chosen_scheduler.reset, execution.chosen_scheduler.set(get))
        yield client


def scenes_in_flight(client: Any, given: int | None) -> int:
    """Enough that the threads have work while some scenes are opened, fitted or put together."""
    if client is None:
        return given or min(execution.threads() // 2 + 1, 4)
    try:
        threads: int = sum(client.nthreads().values())
    except Exception as error:  # Which error depends on how far the client has got with closing.
        raise SceneError(f"The Dask scheduler was lost ({error}). Run the job again to go on.") from None
    return given or min(threads + 2, _MOST_IN_FLIGHT)


def check_visible(client: Any, paths: Iterable[str]) -> None:
    """Refuse to start if a worker lacks a local path that is here."""
    if not client.nthreads():
        logger.warning("The cluster has no workers yet. Waiting for one.")
        client.wait_for_workers(1)
    # One path of each folder stands for the rest.
    present = [path for path in {Path(path).parent: path for path in paths}.values() if os.path.exists(path)]  # noqa: PTH110
    for worker, absent in client.run(_absent, present, on_error="return").items():
        if isinstance(absent, ImportError):
            raise SettingsError(f"The worker {worker} cannot run bayesedge: {absent}. Install it on every worker.")
        if isinstance(absent, list) and absent:
            raise SettingsError(
                f"The worker {worker} cannot see {absent[0]}. Mount it there under the same path, or use URLs."
            )


def _absent(paths: list[str]) -> list[str]:
    return [path for path in paths if not os.access(path, os.R_OK)]
