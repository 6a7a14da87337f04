"""Runs one share of a task on a VM, and reports through the store."""

import os
import traceback
from dataclasses import asdict
from typing import Any

from ctxq_resources.compute.task import Share, Task
from ctxq_resources.errors import CtxqError
from ctxq_resources.gates import GateFailed
from ctxq_resources.progress import listening
from ctxq_resources.store.backends import Bucket
from ctxq_resources.store.files import Store

REPORT_SECONDS = 10


def work(client: Any, address: str, job: str) -> None:
    store = Store(Bucket(client, address))
    share = Share(int(os.environ["BATCH_TASK_INDEX"]), int(os.environ["BATCH_TASK_COUNT"]))
    report = f"reports/{job}/{share.index}"
    try:
        with listening(lambda update: store.put_record(report, {"update": asdict(update)}), REPORT_SECONDS):
            Task(**store.record(f"jobs/{job}")["task"]).run(store, share)
    except Exception as error:
        text = str(error) if isinstance(error, CtxqError) else traceback.format_exc()
        if token := os.environ.get("HF_TOKEN"):
            text = text.replace(token, "[token]")
        gates = [asdict(gate) for gate in error.gates] if isinstance(error, GateFailed) else []
        store.put_record(report, {"error": text, "gates": gates})
        raise SystemExit(text) from None
