"""Submit a job array to Slurm and see it to its end."""

import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import submitit
from submitit.core.utils import FailedJobError

from ctxq_resources.compute.ledger import Job
from ctxq_resources.compute.reports import read_reports, relay
from ctxq_resources.compute.scheduled import Scheduled
from ctxq_resources.compute.settings import SlurmSettings
from ctxq_resources.compute.slurm import commands
from ctxq_resources.compute.slurm.commands import CUT_SHORT, Element, SlurmError
from ctxq_resources.compute.slurm.downloads import download
from ctxq_resources.compute.slurm.request import Request, request_for
from ctxq_resources.compute.slurm.usage import usage_of
from ctxq_resources.compute.slurm.worker import NodeWorker
from ctxq_resources.compute.task import Task
from ctxq_resources.errors import CtxqError
from ctxq_resources.progress import tell
from ctxq_resources.store.files import Store

OUTAGE_SECONDS = 1800  # jobs outlive a restart of Slurm's controller, and so should their watcher
FILE_LAG_SECONDS = 90  # a shared file system can take a minute to show what a node wrote
OFFLINE = "export HF_HUB_OFFLINE=1"
ADVICE = {
    "TIMEOUT": "It reached its time limit. Raise `slurm.max_run_hours`, `slurm.retries` or `slurm.max_gpu_hours`.",
    "PREEMPTED": "It was preempted more often than `slurm.retries` allows.",
    "OUT_OF_MEMORY": "Raise `slurm.memory_gb`.",
    "CANCELLED": "Run again to resume.",
}
# A job that waits for one of these reasons would wait for ever.
NEVER_STARTS = {
    "PartitionTimeLimit": "Lower `slurm.max_run_hours`.",
    "QOSMaxWallDurationPerJobLimit": "Lower `slurm.max_run_hours`.",
    "AssocMaxWallDurationPerJobLimit": "Lower `slurm.max_run_hours`.",
    "BadConstraints": "Check `slurm.constraint`.",
    "InvalidQOS": "Check `slurm.qos`.",
}


class Cluster(Scheduled):
    shares_files = True
    settings: SlurmSettings

    def __init__(self, store: Store, settings: SlurmSettings, poll_seconds: float) -> None:
        super().__init__(store, poll_seconds)
        self.settings = settings

    @cached_property
    def request(self) -> Request:
        return request_for(self.settings)

    def logs(self, job: Job) -> Path:
        return Path(self.store.backend.address, "reports", "logs", job.id)

    def prepare(self, task: Task) -> None:
        _ = self.request  # an unusable partition is refused before a long download
        for repository in task.repositories:
            download(repository)

    def submit(self, job: Job, seconds: int) -> None:
        workers = [NodeWorker(self.store.backend.address, job.id, share) for share in range(job.shares)]
        executor = submitit.SlurmExecutor(self.logs(job), max_num_timeout=job.attempts)
        executor.update_parameters(
            job_name=job.name,
            time=self.request.minutes(seconds),
            ntasks_per_node=1,
            wckey=None,
            setup=[OFFLINE],
            stderr_to_stdout=True,
            srun_args=[f"--cpus-per-task={self.request.options['cpus-per-task']}"],
            additional_parameters={"requeue": True, **self.request.options},
        )
        try:
            with _outside_any_allocation():
                submitted = executor.submit_array(workers)
        except FailedJobError as error:
            raise CtxqError(f"Slurm refused the job: {str(error).strip()}") from error
        tell(f"Submitted {job.id} as Slurm job {submitted[0].job_id.partition('_')[0]}. Logs: {self.logs(job)}")

    def watch(self, job: Job) -> None:
        last_ran, told = time.time(), ""
        requeued = Counter[int]()  # by share
        while True:
            elements = self._look(job)
            relay(job.id, read_reports(self.store, job.id))
            if (summary := _summary(elements)) and summary != told:
                tell(f"{job.id}: {summary}")
                told = summary
            cut_short = [one for one in elements if self._deserves_another_attempt(job, one, requeued[one.share])]
            for element in elements:
                if element in cut_short:
                    commands.requeue(element)
                    requeued[element.share] += 1
                else:
                    self._refuse_if_lost(job, element)
            if not (cut_short or any(element.is_live for element in elements)):
                self._finish(job, completed=[element.state for element in elements] == ["COMPLETED"] * job.shares)
                return
            if any(element.state == "RUNNING" for element in elements):
                last_ran = time.time()
            if self.settings.queue_minutes and time.time() - last_ran > 60 * self.settings.queue_minutes:
                raise CtxqError(f"job {job.id} was cancelled, since after `slurm.queue_minutes` it had {summary}")
            time.sleep(self.poll_seconds)

    def settle_if_ended(self, job: Job) -> bool:
        if any(element.is_live for element in commands.elements(job.name)):
            return False
        self._settle(job)
        return True

    def cancel(self, job: Job) -> None:
        try:
            commands.cancel(job.name)
        except SlurmError as error:
            raise CtxqError(
                f"job {job.id} could not be cancelled and may still run; the next run re-attaches: {error}"
            ) from error
        self._settle(job)

    def _look(self, job: Job) -> list[Element]:
        deadline = time.time() + OUTAGE_SECONDS
        while True:
            try:
                return commands.elements(job.name)
            except SlurmError as error:
                if time.time() > deadline:
                    raise
                tell(f"{job.id}: {error}. Trying again.")
                time.sleep(self.poll_seconds)

    def _deserves_another_attempt(self, job: Job, element: Element, requeued: int) -> bool:
        """Most elements that are cut short requeue themselves. This is for a cluster that ends them instead."""
        if element.state not in CUT_SHORT:
            return False
        noted = [usage.attempt for usage in usage_of(self.store, job.id) if usage.share == element.share]
        return max([requeued, *noted]) + 1 < job.attempts

    def _refuse_if_lost(self, job: Job, element: Element) -> None:
        if element.state == "PENDING" and element.reason in NEVER_STARTS:
            raise CtxqError(f"job {job.id} can never start ({element.reason}). {NEVER_STARTS[element.reason]}")
        if not element.is_live and element.state != "COMPLETED":
            remedy = ADVICE.get(element.state) or self._last_words(job, element)
            raise CtxqError(f"job {job.id} ended as {element.state}. Finished shards are kept. {remedy}")

    def _last_words(self, job: Job, element: Element) -> str:
        log = self.logs(job) / f"{element.id}_0_log.out"
        if not log.exists():
            return f"It left no log in {log.parent}. The home and ctxq must be on a file system that the nodes share."
        return "\n".join([f"The end of {log}:", *log.read_text(errors="replace").splitlines()[-10:]])

    def _finish(self, job: Job, completed: bool) -> None:
        """Closes a job of which nothing runs. Slurm may have forgotten it, so its workers' reports decide."""
        deadline = time.time() + (FILE_LAG_SECONDS if completed else 0)
        while True:
            reports = read_reports(self.store, job.id)
            finished = sum(report.finished for report in reports.values()) == job.shares
            if finished or time.time() >= deadline:
                break
            time.sleep(self.poll_seconds)
        self._settle(job)
        relay(job.id, reports)
        if not finished:
            raise CtxqError(
                f"job {job.id} ended before it had finished, as after `scancel`. Finished shards are kept, "
                f"so run again to resume. Its logs are in {self.logs(job)}"
            )

    def _settle(self, job: Job) -> None:
        self.close(job, sum(usage.seconds for usage in usage_of(self.store, job.id)))


@contextmanager
def _outside_any_allocation() -> Iterator[None]:
    """Hides the variables of a job in which this process may itself run, but not the way to Slurm's controller."""
    kept = {name: value for name, value in os.environ.items() if name.startswith(("SLURM_CONF", "SLURM_CLUSTERS"))}
    with submitit.helpers.clean_env():
        os.environ.update(kept)
        yield


def _summary(elements: list[Element]) -> str:
    """Returns a line such as "2 running, 1 pending (Resources)"."""
    states = Counter(
        f"pending ({one.reason})" if one.state == "PENDING" and one.reason != "None" else one.state.lower()
        for one in elements
    )
    return ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
