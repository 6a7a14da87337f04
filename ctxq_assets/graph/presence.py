"""Tell a dead Dagster run from a live one. Dagster cannot, so a killed run would hold the queue for ever."""

import time
from collections.abc import Iterator
from pathlib import Path

import dagster as dg
from filelock import FileLock, Timeout

Status = dg.DagsterRunStatus
LAUNCHED = [Status.NOT_STARTED, Status.STARTING, Status.STARTED, Status.CANCELING]
UNFINISHED = [Status.QUEUED, *LAUNCHED]
START_UP_SECONDS = 90  # a run's process takes its lock well within this


@dg.resource(description="A lock that a run's process holds, and that the system frees if the process is killed.")
def presence(context: dg.InitResourceContext) -> Iterator[None]:
    if context.instance is None or context.run is None:
        yield
        return
    file = _lock_file(context.instance, context.run.run_id)
    with FileLock(file):
        try:
            yield
        finally:
            file.unlink(missing_ok=True)  # so a file that is left over marks a process that was killed


def close_dead_runs(instance: dg.DagsterInstance) -> None:
    for run in instance.get_runs(dg.RunsFilter(statuses=LAUNCHED)):
        if _is_dead(instance, run.run_id):
            # Cancelled rather than failed, since nothing is known against the work or its checks.
            instance.report_run_canceled(run, "Its process was killed. Finished work is kept; re-execute it to go on.")
            _lock_file(instance, run.run_id).unlink(missing_ok=True)


def _is_dead(instance: dg.DagsterInstance, run_id: str) -> bool:
    file = _lock_file(instance, run_id)
    if file.exists():
        try:
            with FileLock(file, timeout=0):
                return True
        except Timeout:
            return False
    last_events = instance.get_records_for_run(run_id, limit=1, ascending=False).records
    return bool(last_events) and time.time() - last_events[0].timestamp > START_UP_SECONDS


def _lock_file(instance: dg.DagsterInstance, run_id: str) -> Path:
    return Path(instance.root_directory, "presence", f"{run_id}.lock")
