"""Submit a task to Cloud Batch and see it to its end. The store remembers each job, so a restart re-attaches."""

import os
import time
import uuid
from contextlib import suppress
from functools import cached_property
from typing import Any

import requests
from google.api_core import exceptions
from google.api_core.retry import Retry, if_exception_type
from google.auth.credentials import AnonymousCredentials
from google.cloud import batch_v1

from ctxq_resources.compute.job_spec import code_archive, job_spec
from ctxq_resources.compute.ledger import START_UP_HOURS, allowance, open_jobs
from ctxq_resources.compute.reports import WorkerReport
from ctxq_resources.compute.settings import GceSettings
from ctxq_resources.compute.task import Task
from ctxq_resources.errors import CtxqError
from ctxq_resources.gates import GateFailed
from ctxq_resources.progress import Update, announce
from ctxq_resources.store.files import Store

TRANSIENT = exceptions.TooManyRequests, exceptions.ServerError, requests.ConnectionError, requests.Timeout
CALL: dict[str, Any] = {
    "retry": Retry(if_exception_type(*TRANSIENT), initial=0.5, timeout=600),
    "timeout": 60,
}
ENDED = {"SUCCEEDED", "FAILED", "CANCELLED"}
WAITING = {"QUEUED", "SCHEDULED"}
ADVICE = {
    "QUOTA": "The project lacks quota: ask for more A100 80GB GPUs (preemptible ones, for spot) in this region, "
    "or lower `gce.gpus`.",
    "POOL_EXHAUSTED": "A100s are out of stock. Try later, or another `gce.region` or `gce.provisioning`.",
    "50005": "It reached its time limit. Raise `gce.max_run_hours` or `gce.max_gpu_hours`.",
    "50001": "It was preempted more often than `gce.retries` allows.",
}


def batch_client() -> batch_v1.BatchServiceClient:
    """CTXQ_BATCH_ENDPOINT names a stand-in, which is never sent credentials."""
    if endpoint := os.environ.get("CTXQ_BATCH_ENDPOINT"):
        options = {"api_endpoint": endpoint}
        return batch_v1.BatchServiceClient(credentials=AnonymousCredentials(), transport="rest", client_options=options)
    return batch_v1.BatchServiceClient(transport="rest")


class Batch:
    rented = True

    def __init__(self, store: Store, settings: GceSettings, poll_seconds: float) -> None:
        self.store, self.settings, self.poll_seconds = store, settings, poll_seconds

    @cached_property
    def client(self) -> batch_v1.BatchServiceClient:
        return batch_client()

    def reattach(self) -> None:
        """A job that ended unwatched is only settled: how it ended says nothing of the work now wanted."""
        for job, record in open_jobs(self.store).items():
            status = self._status(record)
            if status and status.state.name not in ENDED:
                self._see_through(job, record)
            else:
                self._settle(job, record, status)

    def run(self, task: Task) -> None:
        shares = min(self.settings.gpus, task.most_shares)
        seconds, hours = allowance(self.store, self.settings, shares, task.gpu_hours)
        job, parent = (
            f"ctxq-{uuid.uuid4().hex[:16]}",
            f"projects/{self.settings.project}/locations/{self.settings.region}",
        )
        code = self.store.put_bytes(code_archive(), "zip")
        record = {"name": f"{parent}/jobs/{job}", "shares": shares, "hours": hours}
        record |= {"entry_point": task.entry_point, "task": task.model_dump(mode="json")}
        record |= {"open": True, "created": time.time(), "started": None, "accepted": False, "booted": False}
        # Recorded first: a job that exists is then always one that the cap counts and a restart finds.
        self.store.put_record(f"jobs/{job}", record)
        spec = job_spec(self.settings, self.store.backend.address, code, job, shares, seconds)
        self._see_through(job, record, batch_v1.CreateJobRequest(parent=parent, job_id=job, job=spec))

    def _see_through(self, job: str, record: dict[str, Any], request: Any = None) -> None:
        try:
            if request:
                with suppress(exceptions.Conflict):  # a retry of a request that had arrived
                    self.client.create_job(request, **CALL)
            self._watch(job, record)
        except BaseException as error:
            if record["open"]:
                self._cancel(job, record)
            if isinstance(error, exceptions.GoogleAPIError):
                advice = _advice(str(error)) or "docs/cloud.md lists the APIs and roles that it needs."
                raise CtxqError(f"Cloud Batch refused: {error}. {advice}") from error
            raise

    def _status(self, record: dict[str, Any]) -> Any:
        try:
            return self.client.get_job(name=record["name"], **CALL).status
        except exceptions.NotFound:
            return None

    def _watch(self, job: str, record: dict[str, Any]) -> None:
        queued_since = record["created"]
        while status := self._status(record):
            state, before = status.state.name, dict(record)
            record["accepted"] = True
            record["booted"] |= state != "QUEUED"
            if state not in WAITING:
                queued_since, record["started"] = time.time(), record["started"] or queued_since
            if state in ENDED:
                self._settle(job, record, status)
            elif record != before:
                self.store.put_record(f"jobs/{job}", record)
            with suppress(exceptions.GoogleAPIError, requests.RequestException):  # no reason to cancel a sound job
                self._relay(job, state)
            if state == "SUCCEEDED":
                return
            events = " ".join(event.description for event in list(status.status_events)[-3:])
            if state in ENDED:
                raise CtxqError(f"job {job} ended as {state}: {events} {_advice(events)} Finished shards are kept.")
            if time.time() - queued_since > 60 * self.settings.queue_minutes:
                raise CtxqError(
                    f"job {job} was still queued after `gce.queue_minutes`, and was cancelled: "
                    f"{events} {_advice(events)}"
                )
            time.sleep(self.poll_seconds)
        self._settle(job, record, None)
        if record["accepted"]:
            raise CtxqError(f"job {job} was deleted before it ended. Finished shards are kept.")

    def _relay(self, job: str, state: str) -> None:
        reports = {name: WorkerReport(**body) for name, body in self.store.records(f"reports/{job}").items()}
        for name, report in reports.items():
            if report.gates:
                raise GateFailed(report.gates, by_owner=report.gates_by_owner)
            if report.error:
                raise CtxqError(f"worker {name.rpartition('/')[2]} of job {job} failed: {report.error}")
        updates = [report.update for report in reports.values() if report.update]
        slowest = max(updates, key=lambda update: update.seconds_left or 0, default=Update(state.lower(), 0, 1, None))
        announce(Update(f"{job}: {slowest.label}", slowest.done, slowest.total, slowest.seconds_left))

    def _cancel(self, job: str, record: dict[str, Any]) -> None:
        try:
            status = self._status(record)
            if status and status.state.name not in ENDED:
                self.client.cancel_job(name=record["name"], **CALL)
        except exceptions.Forbidden:
            if record["accepted"]:
                raise
            status = None  # the same lack of permission refused the job
        except exceptions.GoogleAPIError as error:
            raise CtxqError(
                f"job {job} could not be cancelled and may still run; the next run re-attaches: {error}"
            ) from error
        self._settle(job, record, status)

    def _settle(self, job: str, record: dict[str, Any], status: Any) -> None:
        """Charges every share for the whole job, start-up included, and never more than was set aside."""
        state = status.state.name if status else "QUEUED"
        seconds = time.time() - (record["started"] or (time.time() if state in WAITING else record["created"]))
        if state in ENDED and status.run_duration:  # the job may have ended long before anyone looked
            seconds = status.run_duration.total_seconds()
        seconds += 3600 * START_UP_HOURS * (record["booted"] or state != "QUEUED")
        record |= {"open": False, "hours": min(record["hours"], record["shares"] * seconds / 3600)}
        self.store.put_record(f"jobs/{job}", record)


def _advice(text: str) -> str:
    return next((advice for cause, advice in ADVICE.items() if cause in text.upper()), "")
