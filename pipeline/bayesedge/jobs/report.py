"""What a run says of itself."""

import json
from collections import Counter
from typing import Literal, TypedDict

from bayesedge.jobs.job import EDGES
from bayesedge.jobs.plan import Planned
from bayesedge.outputs.staging import staged
from bayesedge.outputs.targets import Target
from bayesedge.redaction import redact
from bayesedge_core.errors import SettingsError

Status = Literal["done", "skipped", "failed", "planned"]

_START = b'{"scenes": ['


class Outcome(TypedDict):
    source: str
    output: str | None
    status: Status
    error: str | None
    seconds: float


class Report(TypedDict):
    scenes: list[Outcome]


def outcome(scene: Planned, status: Status, error: object = None, seconds: float = 0.0) -> Outcome:
    output = scene.outputs.get(EDGES)
    cause = None if error is None else " ".join(redact(error).split())
    return Outcome(
        source=scene.source.label,
        output=output and redact(output),
        status=status,
        error=cause,
        seconds=round(seconds, 3),
    )


def summary(report: Report) -> str:
    counts = Counter(scene["status"] for scene in report["scenes"])
    statuses: tuple[Status, ...] = ("planned" if counts["planned"] else "done", "skipped", "failed")
    return ", ".join(f"{counts[status]:,} {status}" for status in statuses)


def prepare(target: Target, *, overwrite: bool) -> None:
    """Refuse now, and not after the work, to replace what is no report."""
    if target.path:
        target.path.parent.mkdir(parents=True, exist_ok=True)
    target.check_replaceable(overwrite=True)
    if not overwrite and (target.sizes() or {}).get(""):
        with target.open() as file:
            if not b"".join(file.read(64).split()).startswith(_START.replace(b" ", b"")):
                raise SettingsError(f"{target} exists, and is no report. Choose another name.")


def save(report: Report, target: Target) -> None:
    """One line for each scene, for grep."""
    with staged(target, overwrite=True) as path:
        path.write_bytes(_START + ",".join(f"\n{json.dumps(scene)}" for scene in report["scenes"]).encode() + b"\n]}\n")
