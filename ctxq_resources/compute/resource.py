"""The Dagster resource that runs heavy tasks."""

import dagster as dg

from ctxq_resources.compute.protocol import Compute, Local
from ctxq_resources.compute.settings import GceSettings, Remote
from ctxq_resources.store.files import Store


class ComputeResource(dg.ConfigurableResource):
    """Runs a task on this machine, on GCE A100s through Cloud Batch, or on a Slurm cluster.

    The settings come from the study file on each call, so no run configuration can lift the cap.
    """

    poll_seconds: float = 15

    def compute(self, store: Store, remote: Remote | None) -> Compute:
        if remote is None:
            return Local(store)
        if isinstance(remote, GceSettings):
            from ctxq_resources.compute.gce.batch import Batch

            return Batch(store, remote, self.poll_seconds)
        from ctxq_resources.compute.slurm.cluster import Cluster

        return Cluster(store, remote, self.poll_seconds)
