"""A task that needs no model, for tests of the places that run tasks."""

import time

from ctxq_resources.compute.task import Task


class Errand(Task):
    """Each attempt leaves a record, and then waits until the store holds one named `go`."""

    def run(self, store, share):  # the usual one imports torch
        self.work(store, share)

    def work(self, store, share):
        store.put_record(f"errands/{share.index}-{time.time()}", True)
        while not store.record("go"):
            time.sleep(0.1)
