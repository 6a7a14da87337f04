"""Run one share of a task on a VM, and report through the store."""

import os
import pkgutil
import traceback
from typing import Any

from ctxq_resources.compute.reports import WorkerReport
from ctxq_resources.compute.task import Share
from ctxq_resources.errors import CtxqError
from ctxq_resources.gates import GateFailed
from ctxq_resources.progress import listening
from ctxq_resources.store.backends import Bucket
from ctxq_resources.store.files import Store

REPORT_SECONDS = 10


def work(client: Any, address: str, job: str) -> None:
    store = Store(Bucket(client, address))
    share = Share(int(os.environ["BATCH_TASK_INDEX"]), int(os.environ["BATCH_TASK_COUNT"]))

    def send(report: WorkerReport) -> None:
        store.put_record(f"reports/{job}/{share.index}", report.model_dump(mode="json"))

    try:
        record = store.record(f"jobs/{job}")
        task = pkgutil.resolve_name(record["entry_point"]).model_validate(record["task"])
        with listening(lambda update: send(WorkerReport(update=update)), REPORT_SECONDS):
            task.run(store, share)
    except GateFailed as error:
        send(WorkerReport(error=str(error), gates=error.gates, gates_by_owner=error.by_owner))
        raise SystemExit(str(error)) from None
    except Exception as error:
        text = str(error) if isinstance(error, CtxqError) else traceback.format_exc()
        if token := os.environ.get("HF_TOKEN"):
            text = text.replace(token, "[token]")
        send(WorkerReport(error=text))
        raise SystemExit(text) from None
