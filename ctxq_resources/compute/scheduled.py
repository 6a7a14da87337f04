"""The life of a job on other machines: it is capped, recorded, watched, and settled however it ends."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from ctxq_resources.compute.ledger import Job, allowance, open_jobs
from ctxq_resources.compute.settings import RemoteSettings
from ctxq_resources.compute.task import Task
from ctxq_resources.progress import tell
from ctxq_resources.store.files import Store


class Scheduled(ABC):
    """A subclass speaks to one kind of scheduler."""

    rented = True
    settings: RemoteSettings

    def __init__(self, store: Store, poll_seconds: float) -> None:
        self.store, self.poll_seconds = store, poll_seconds

    def run(self, task: Task) -> None:
        settings = self.settings
        shares = min(settings.most_shares, task.most_shares)
        allowed = allowance(self.store, settings, shares, task.gpu_hours)
        self.prepare(task)
        job = Job(
            name=self.full_name(f"ctxq-{uuid.uuid4().hex[:16]}"),
            shares=shares,
            hours=allowed.gpu_hours,
            entry_point=task.entry_point,
            task=task.model_dump(mode="json"),
            gpus_a_share=settings.gpus_a_share,
            attempts=settings.retries + 1,
            needs_gpu=settings.has_gpus,
        )
        # Recorded first: a job that exists is then always one that the cap counts and a restart finds.
        job.save(self.store)
        with self.cancelling_on_failure(job):
            self.submit(job, allowed.seconds)
            self.watch(job)

    def reattach(self) -> None:
        """A job that ended unwatched is only settled: how it ended says nothing of the work now wanted."""
        for job in open_jobs(self.store).values():
            if not self.settle_if_ended(job):
                tell(f"Re-attaching to job {job.id}.")
                with self.cancelling_on_failure(job):
                    self.watch(job)

    @contextmanager
    def cancelling_on_failure(self, job: Job) -> Iterator[None]:
        try:
            yield
        except BaseException:
            if job.open:
                self.cancel(job)
            raise

    def close(self, job: Job, share_seconds: float) -> None:
        """Charges a job for the time of all its shares together, and never more than was set aside for it."""
        job.open = False
        job.hours = min(job.hours, job.gpus_a_share * share_seconds / 3600)
        job.save(self.store)

    def full_name(self, job_id: str) -> str:
        return job_id

    @abstractmethod
    def prepare(self, task: Task) -> None:
        """Readies what the task needs, and refuses now whatever would fail once machines had started."""

    @abstractmethod
    def submit(self, job: Job, seconds: int) -> None:
        """Hands the job to the scheduler, with a time limit for each attempt."""

    @abstractmethod
    def watch(self, job: Job) -> None:
        """Returns once the job has succeeded and is closed. Otherwise it raises."""

    @abstractmethod
    def settle_if_ended(self, job: Job) -> bool:
        """Closes the job if nothing of it is left to run, and says whether it did."""

    @abstractmethod
    def cancel(self, job: Job) -> None:
        """Stops the job and closes it."""
