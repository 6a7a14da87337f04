"""The Dagster resource that runs heavy tasks."""

import dagster as dg

from ctxq_resources.compute.protocol import Compute, Local
from ctxq_resources.compute.settings import GceSettings
from ctxq_resources.store.files import Store


class ComputeResource(dg.ConfigurableResource):
    """Runs a task on this machine, or on GCE A100s through Cloud Batch.

    The cloud settings come from the study file on each call, so no run configuration can lift the cap.
    """

    poll_seconds: float = 15

    def compute(self, store: Store, gce: GceSettings | None) -> Compute:
        if gce is None:
            return Local(store)
        from ctxq_resources.compute.batch import Batch

        return Batch(store, gce, self.poll_seconds)
