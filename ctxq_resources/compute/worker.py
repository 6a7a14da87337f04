"""Run one share of a job on a VM or a cluster's node, and report through the store."""

import os
import pkgutil
import traceback

from ctxq_resources.compute.ledger import Job
from ctxq_resources.compute.reports import WorkerReport
from ctxq_resources.compute.task import Share
from ctxq_resources.errors import CtxqError
from ctxq_resources.gates import GateFailed
from ctxq_resources.progress import listening
from ctxq_resources.store.files import Store

REPORT_SECONDS = 10


def work(store: Store, job: Job, index: int, needs_gpu: bool) -> None:
    """Does the share, or exits with the reason why it could not."""

    def send(report: WorkerReport) -> None:
        report.send(store, job.id, index)

    try:
        send(WorkerReport())  # from here on, a failure is not one of start-up
        if needs_gpu:
            require_cuda()
        task = pkgutil.resolve_name(job.entry_point).model_validate(job.task)
        with listening(lambda update: send(WorkerReport(update=update)), REPORT_SECONDS):
            task.run(store, Share(index, job.shares))
    except GateFailed as error:
        send(WorkerReport(error=str(error), gates=error.gates, gates_by_owner=error.by_owner))
        raise SystemExit(str(error)) from None
    except Exception as error:
        text = str(error) if isinstance(error, CtxqError) else traceback.format_exc()
        if token := os.environ.get("HF_TOKEN"):
            text = text.replace(token, "[token]")
        send(WorkerReport(error=text))
        raise SystemExit(text) from None
    send(WorkerReport(finished=True))


def require_cuda() -> None:
    """Refuses to go on without the GPU. A sum is tried, since a card can be visible and yet run no kernel."""
    import torch

    try:
        torch.ones(1, device="cuda").sum().item()
    except (RuntimeError, AssertionError) as error:
        raise CtxqError(f"torch {torch.__version__} cannot use the GPU: {error}") from error
