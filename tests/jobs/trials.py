"""The fault trials. The tests run them small and the benchmark large. Each returns how many faults it caused."""

import random
import resource
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import bayesedge
from tests.jobs.rig import (
    Cluster,
    archive,
    assert_same_pixels,
    command,
    contents,
    file_server,
    job_file,
    saved_report,
    started,
    statuses,
    until,
)


def kills(folder, suffix, *, count, scenes, side, seed=0):
    """`kill -9` while outputs are made or replaced. What is visible is always one of the undisturbed outputs."""
    archive(folder / "archive", scenes, (side, side))
    edges, versions = folder / "edges", []

    def job(version):
        return job_file(folder, output=f"edges/{{stem}}{suffix}", settings={"delta": 300 + 100 * version})

    def visible():
        outputs = (path for path in edges.glob("*") if not path.name.startswith("."))
        return {path.name: contents(path) if path.is_dir() else path.read_bytes() for path in outputs}

    for version in (0, 1):
        start = time.perf_counter()
        assert statuses(bayesedge.run(job(version))) == ["done"] * scenes
        seconds = time.perf_counter() - start
        versions.append(visible())
    undisturbed = contents(edges)
    shutil.rmtree(edges)
    moments, landed, version = random.Random(seed), 0, 0
    while landed < count:
        with started("bayesedge", "run", job(version)) as process:
            since = time.time()
            until(lambda: process.poll() is not None or _is_writing(edges, since))  # noqa: B023
            time.sleep(moments.uniform(0, seconds / 2))
            process.kill()
            was_killed = process.wait() == -signal.SIGKILL
        assert was_killed or process.returncode == 0
        landed += was_killed
        seconds *= 1 if was_killed else 0.7
        # The settings change now and then, so that kills meet first writes, resumed runs and replacements.
        version ^= not was_killed or moments.random() < 0.5
        for name, content in visible().items():
            assert content in (versions[0][name], versions[1][name]), f"{name} looks finished and is not"
    assert "failed" not in statuses(bayesedge.run(job(1)))
    assert contents(edges) == undisturbed
    return landed


def _is_writing(edges, since):
    try:
        return any(path.stat().st_mtime >= since for path in edges.glob(".*.partial/new"))
    except FileNotFoundError:
        return False


def lost_workers(cluster: Cluster, folder, *, side, chunks):
    """In one scene, one of two workers is killed, then the other, and only then does a new one join."""
    (source,) = archive(folder / "archive", 1, (side, side))
    job = job_file(folder, chunks=chunks, write={"creation_options": {"BLOCKSIZE": 128}})
    total, before = (side // chunks) ** 2, cluster.finished_tasks("finish")
    with ThreadPoolExecutor(1) as background:
        running = background.submit(bayesedge.run, job, cluster.client)
        for share in (0.1, 0.3):
            until(lambda: running.done() or cluster.finished_tasks("finish") - before > share * total)  # noqa: B023
            cluster.kill()
            assert not running.done(), running.result()
        cluster.add()
        cluster.add()
        assert statuses(running.result()) == ["done"], running.result()
    assert_same_pixels(folder / "edges/s0.tif", source)
    return 2


def failing_server(folder, *, scenes, side):
    """A tenth of the requests meet a 503, a dropped connection or half an answer."""
    sources = archive(folder / "archive", scenes, (side, side))
    with file_server(folder / "archive") as server, server.set(server.failing, 0.1):
        job = job_file(folder, sources=[server.url(source.name) for source in sources], chunks=128)
        report = bayesedge.run(job)
        assert statuses(report) == ["done"] * scenes, report
        assert statuses(bayesedge.run(job)) == ["skipped"] * scenes
    for source in sources:
        assert_same_pixels(folder / "edges" / source.name, source)
    return scenes


def full_disk(folder, suffix, *, side):
    """No file may grow past a limit, which the small scene's output stays under and the large one's does not."""
    archive(folder / "archive", 1, (32, 32), "a{}.tif")
    archive(folder / "archive", 1, (side, side), "b{}.tif")
    output = f"edges/{{stem}}{suffix}"
    assert statuses(bayesedge.run(job_file(folder, output=output))) == ["done", "done"]
    before = contents(folder / "edges")
    job = job_file(folder, output=output, settings={"delta": 200})

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    result: subprocess.CompletedProcess = command(job, "--report", folder / "report.json", preexec_fn=limit)
    report = saved_report(folder / "report.json")
    assert (result.returncode, statuses(report)) == (1, ["done", "failed"]), result.stderr
    assert f"b0{suffix} cannot be written: File too large" in report["scenes"][1]["error"]
    assert "Traceback" not in result.stderr
    after = contents(folder / "edges")
    assert after.keys() == before.keys()
    assert all(after[name] == before[name] for name in before if name.startswith("b0"))
    return 1
