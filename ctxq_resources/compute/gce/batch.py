"""Submit a job to Cloud Batch and see it to its end."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import requests
from google.api_core import exceptions
from google.api_core.retry import Retry, if_exception_type
from google.auth.credentials import AnonymousCredentials
from google.cloud import batch_v1

from ctxq_resources.compute.gce.advice import advice, lacks_machines, where_logs_are
from ctxq_resources.compute.gce.job_spec import code_archive, job_spec
from ctxq_resources.compute.gce.preflight import check_access, check_transformers
from ctxq_resources.compute.ledger import Job
from ctxq_resources.compute.reports import read_reports, relay
from ctxq_resources.compute.scheduled import Scheduled
from ctxq_resources.compute.settings import GceSettings
from ctxq_resources.compute.task import Task
from ctxq_resources.errors import CtxqError
from ctxq_resources.progress import tell
from ctxq_resources.store.files import Store

TRANSIENT = exceptions.TooManyRequests, exceptions.ServerError, requests.ConnectionError, requests.Timeout
CALL: dict[str, Any] = {
    "retry": Retry(if_exception_type(*TRANSIENT), initial=0.5, timeout=600),
    "timeout": 60,
}
ENDED = {"SUCCEEDED", "FAILED", "CANCELLED"}
WAITING = {"QUEUED", "SCHEDULED"}


def batch_client() -> batch_v1.BatchServiceClient:
    """CTXQ_BATCH_ENDPOINT names a stand-in, which is never sent credentials."""
    if endpoint := os.environ.get("CTXQ_BATCH_ENDPOINT"):
        options = {"api_endpoint": endpoint}
        return batch_v1.BatchServiceClient(credentials=AnonymousCredentials(), transport="rest", client_options=options)
    return batch_v1.BatchServiceClient(transport="rest")


class Batch(Scheduled):
    shares_files = False
    settings: GceSettings

    def __init__(self, store: Store, settings: GceSettings, poll_seconds: float) -> None:
        super().__init__(store, poll_seconds)
        self.settings = settings
        self.parent = f"projects/{settings.project}/locations/{settings.region}"

    @cached_property
    def client(self) -> batch_v1.BatchServiceClient:
        return batch_client()

    def full_name(self, job_id: str) -> str:
        return f"{self.parent}/jobs/{job_id}"

    def prepare(self, task: Task) -> None:
        if task.uses_vllm:
            check_transformers(self.settings)
        check_access(self.settings, task.repositories)

    def submit(self, job: Job, seconds: int) -> None:
        code = self.store.put_bytes(code_archive(), "zip")
        spec = job_spec(self.settings, self.store.backend.address, code, job.id, job.shares, seconds)
        # A conflict is a retry of a request that had arrived.
        with self.explaining_refusals(), suppress(exceptions.Conflict):
            self.client.create_job(batch_v1.CreateJobRequest(parent=self.parent, job_id=job.id, job=spec), **CALL)

    def watch(self, job: Job) -> None:
        last_ran = last_looked = time.time()
        told: set[str] = set()
        while seen := self._look(job):
            state = seen.status.state.name
            self._note(job, state, last_looked)
            last_looked = time.time()
            if state not in WAITING:
                last_ran = last_looked
            for event in _events(seen):
                if event not in told:
                    told.add(event)
                    tell(f"{job.id}: {event}")
            if state in ENDED:
                self._settle(job, seen)
            with suppress(exceptions.GoogleAPIError, requests.RequestException):  # no reason to cancel a sound job
                relay(job.id, read_reports(self.store, job.id))
            if state == "SUCCEEDED":
                return
            if state in ENDED:
                raise CtxqError(f"job {job.id} ended as {state}: {self._explain(job, seen)} Finished shards are kept.")
            if time.time() - last_ran > 60 * self.settings.queue_minutes:
                cause = self._explain(job, seen)
                raise CtxqError(f"job {job.id} was still queued after `gce.queue_minutes`, and was cancelled: {cause}")
            time.sleep(self.poll_seconds)
        self._settle(job, None)
        if job.accepted:
            raise CtxqError(f"job {job.id} was deleted before it ended. Finished shards are kept.")

    def settle_if_ended(self, job: Job) -> bool:
        seen = self._look(job)
        if _is_live(seen):
            return False
        self._settle(job, seen)
        return True

    def cancel(self, job: Job) -> None:
        seen = None
        try:
            with suppress(exceptions.NotFound):
                seen = self.client.get_job(name=job.name, **CALL)
            if _is_live(seen):
                self.client.cancel_job(name=job.name, **CALL)
        except exceptions.GoogleAPIError as error:
            never_made = isinstance(error, exceptions.Forbidden) and not (job.accepted or seen)
            if not never_made:
                raise CtxqError(
                    f"job {job.id} could not be cancelled and may still run; the next run re-attaches: {error}"
                ) from error
        self._settle(job, seen)

    @contextmanager
    def explaining_refusals(self) -> Iterator[None]:
        try:
            yield
        except exceptions.GoogleAPIError as error:
            remedy = advice(str(error), self.settings) or "docs/cloud.md lists the APIs and roles that it needs."
            raise CtxqError(f"Cloud Batch refused: {error}. {remedy}") from error

    def _look(self, job: Job) -> Any:
        """Returns the job as Batch has it, or None if Batch has no such job."""
        with self.explaining_refusals(), suppress(exceptions.NotFound):
            return self.client.get_job(name=job.name, **CALL)
        return None

    def _note(self, job: Job, state: str, last_looked: float) -> None:
        """Keeps count of the spells in which the job runs. After a preemption it may wait again."""
        before = job.model_copy()
        job.accepted = True
        if state == "RUNNING" and job.started is None:
            job.started = last_looked
        elif state in WAITING and job.started is not None:
            job.ran_seconds += time.time() - job.started
            job.started = None
        if job != before:
            job.save(self.store)

    def _explain(self, job: Job, seen: Any) -> str:
        events = " ".join(_events(seen)[-3:])
        sentences = [events, advice(events, self.settings)]
        if seen.status.state.name == "FAILED" and not lacks_machines(events):
            if len(read_reports(self.store, job.id)) < job.shares:
                sentences.append("A VM failed while starting up, before its worker ran.")
            sentences.append(where_logs_are(self.settings, seen.uid))
        return " ".join(filter(None, sentences))

    def _settle(self, job: Job, seen: Any) -> None:
        """Charges every share for the time that the job ran, and for start-up if VMs were made. Waiting is free."""
        watched = job.ran_seconds + (time.time() - job.started if job.started else 0)
        reported = seen.status.run_duration.total_seconds() if seen and seen.status.run_duration else 0
        seconds = max(watched, reported)
        if reported and not _is_live(seen):  # it may have ended long before anyone looked
            seconds = reported
        if seconds or _may_have_booted(seen):
            seconds += 3600 * self.settings.start_up_hours
        self.close(job, job.shares * seconds)


def _events(seen: Any) -> list[str]:
    return [event.description for event in seen.status.status_events if event.description]


def _is_live(seen: Any) -> bool:
    return seen is not None and seen.status.state.name not in ENDED


def _may_have_booted(seen: Any) -> bool:
    """Says whether a job that never ran may have had VMs all the same."""
    if seen is None or seen.status.state.name == "QUEUED":
        return False
    return not lacks_machines(" ".join(_events(seen)))
