"""The Dagster resource that runs heavy tasks."""

from typing import TYPE_CHECKING

import dagster as dg

from ctxq_resources.compute.ledger import open_jobs
from ctxq_resources.compute.settings import GceSettings
from ctxq_resources.compute.task import Share, Task
from ctxq_resources.store.files import Store

if TYPE_CHECKING:
    from ctxq_resources.compute.batch import Batch


class ComputeResource(dg.ConfigurableResource):
    """Runs a task on this machine, or on GCE A100s through Cloud Batch.

    The cloud settings come from the study file on each call, so no run configuration can lift the cap.
    """

    poll_seconds: float = 15

    def run(self, store: Store, gce: GceSettings | None, task: Task) -> None:
        if gce:
            self._batch(store, gce).run(task)
        else:
            task.run(store, Share())

    def reattach(self, store: Store, gce: GceSettings | None) -> None:
        """Waits for any job that an earlier run left running."""
        if gce and open_jobs(store):
            self._batch(store, gce).reattach()

    def _batch(self, store: Store, gce: GceSettings) -> "Batch":
        from ctxq_resources.compute.batch import Batch

        return Batch(store, gce, self.poll_seconds)
