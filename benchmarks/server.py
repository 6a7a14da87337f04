"""Drive `ctxq ui` through the requests that its buttons send, and time what they launch."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from benchmarks.measure import high_water_mark
from tests.support.ports import free_port, wait_for
from tests.support.ui import Client

POLL_SECONDS, LONGEST_SECONDS = 0.5, 7200
ASSETS = "{ assetNodes { assetKey { path } isMaterializable } }"
BACKFILL = "query($id: String!) { partitionBackfillOrError(backfillId: $id) { ... on PartitionBackfill { status } } }"
RUN = "query($id: ID!) { runOrError(runId: $id) { ... on Run { status } } }"
UNFINISHED = ("REQUESTED", "QUEUED", "NOT_STARTED", "STARTING", "STARTED")


class TimedServer(Client):
    def __init__(self, port: int, process: int) -> None:
        super().__init__(port)
        self.process = process
        self.peak_gb = 0.0  # of the largest process that the last launch started

    def materialize_all(self) -> float:
        """Returns the seconds from the click until the backfill of every asset and partition reads as completed."""
        nodes = self.graphql(ASSETS)["assetNodes"]
        assets = [node["assetKey"]["path"][0] for node in nodes if node["isMaterializable"]]
        start = time.perf_counter()
        self._wait(BACKFILL, self.backfill(assets))
        return time.perf_counter() - start

    def materialize_study(self) -> float:
        """Returns the seconds from the click until the run of the asset `study` has ended."""
        start = time.perf_counter()
        self._wait(RUN, self.launch("update_study"))
        return time.perf_counter() - start

    def _wait(self, query: str, launched: str) -> None:
        standing, self.peak_gb = set(_descendants(self.process)), 0.0
        deadline = time.monotonic() + LONGEST_SECONDS
        while time.monotonic() < deadline:
            (found,) = self.graphql(query, id=launched).values()
            if found["status"] not in UNFINISHED:
                break
            for process in set(_descendants(self.process)) - standing:
                self.peak_gb = max(self.peak_gb, high_water_mark(process) / 1e6)
            time.sleep(POLL_SECONDS)
        if "SUCCESS" not in found["status"]:
            raise SystemExit(f"what the UI launched ended as {found['status']}")


@contextmanager
def timed_server(study: Path, code: Path | None = None, env: Mapping[str, str] | None = None) -> Iterator[TimedServer]:
    """Serves a study, with the ctxq in the folder `code`, until the block ends."""
    port = free_port()
    command = [sys.executable, "-m", "ctxq_assets.cli", "ui", str(study), "--port", str(port)]
    with study.with_name("ui.log").open("w") as log:
        process = subprocess.Popen(command, cwd=code, env=env, stdout=log, stderr=log, start_new_session=True)
    try:
        server = TimedServer(port, process.pid)
        wait_for(server.repository)
        yield server
    finally:
        os.killpg(process.pid, signal.SIGTERM)
        process.wait()


def _descendants(process: int) -> Iterator[int]:
    try:
        listed = [file.read_text() for file in Path(f"/proc/{process}/task").glob("*/children")]
    except OSError:  # it has just ended
        return
    for child in map(int, " ".join(listed).split()):
        yield child
        yield from _descendants(child)
