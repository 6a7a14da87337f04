"""A VM's entry point: `python -m ctxq_resources.compute.gce.worker ADDRESS JOB`."""

import os
import sys

from google.cloud import storage

from ctxq_resources.compute.ledger import Job
from ctxq_resources.compute.worker import work
from ctxq_resources.store.backends import Bucket
from ctxq_resources.store.files import Store


def main(address: str, job_id: str) -> None:
    store = Store(Bucket(storage.Client(), address))
    job = Job(**store.record(f"jobs/{job_id}"))
    # Only a stand-in for Batch sets this. No job passes it on to a real VM.
    needs_gpu = not os.environ.get("CTXQ_STAND_IN_VM")
    work(store, job, int(os.environ["BATCH_TASK_INDEX"]), needs_gpu)


if __name__ == "__main__":
    main(*sys.argv[1:])
