"""What one element of a job array runs on its node."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path

from submitit.helpers import DelayedSubmission

from ctxq_resources.compute.ledger import Job
from ctxq_resources.compute.reports import WorkerReport
from ctxq_resources.compute.slurm.usage import noting_usage
from ctxq_resources.compute.worker import work
from ctxq_resources.store.backends import Folder
from ctxq_resources.store.files import Store


@dataclass(frozen=True)
class NodeWorker:
    store_folder: str
    job_id: str
    share: int

    def __call__(self) -> None:
        # submitit ignores this signal, and a cancelled job would then hold its GPU until Slurm killed it.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        store = Store(Folder(Path(self.store_folder)))
        job = Job(**store.record(f"jobs/{self.job_id}"))
        attempt = int(os.environ.get("SLURM_RESTART_COUNT", 0))
        if attempt >= job.attempts:  # Slurm would requeue without end, and the cap has set aside no more
            error = "it was requeued more often than `slurm.retries` allows. Finished shards are kept"
            WorkerReport(error=error).send(store, job.id, self.share)
            raise SystemExit(error)
        if attempt == job.attempts - 1:  # the last attempt works until its time is up
            signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        with noting_usage(store, job.id, self.share, attempt):
            work(store, job, self.share, job.needs_gpu)

    def checkpoint(self) -> DelayedSubmission:
        """Lets submitit requeue the element near its time limit. The store holds all that the next attempt needs."""
        return DelayedSubmission(self)
