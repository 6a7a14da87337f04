"""What a step needs to know of how it was launched."""

import time
from collections.abc import Collection
from dataclasses import dataclass

import dagster as dg

from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.plan import Plan
from ctxq_assets.lineage.project import Project
from ctxq_assets.lineage.run import Run
from ctxq_resources.compute.protocol import Machines

BACKFILL_TAG, PARTITION_TAG = "dagster/backfill", "dagster/partition"
SCHEDULE_TAG, SENSOR_TAG = "dagster/schedule_name", "dagster/sensor_name"


@dataclass(frozen=True)
class Launch:
    project: Project
    run: Run
    by_runner: bool = False  # a runner's steps all see one study, and it sees to the views once they are done


def launch_of(context: dg.AssetExecutionContext, project: Project, machines: Machines) -> Launch:
    """Reads from a Dagster run what it was asked to build, and what it may try again."""
    plan, dagster_run = Plan(project), context.run
    first_events = context.instance.get_records_for_run(dagster_run.run_id, limit=1).records
    began = first_events[0].timestamp if first_events else time.time()
    scope: Collection[Node] = nodes_of_run(context, plan)
    # A re-execution inherits its original's tags, but a user has asked for it.
    if dagster_run.parent_run_id is None:
        backfill_id = dagster_run.tags.get(BACKFILL_TAG)
        backfill = context.instance.get_backfill(backfill_id) if backfill_id else None
        if SCHEDULE_TAG in dagster_run.tags:
            began = 0
        elif backfill and backfill.asset_backfill_data:
            began = backfill.backfill_timestamp
            targets = backfill.asset_backfill_data.target_subset
            pairs = {(key.to_user_string(), partition or "") for key, partition in targets.iterate_asset_partitions()}
            scope = [node for node in plan.nodes if (node.asset, node.partition) in pairs]
    return Launch(project, Run(machines, scope, began))


def nodes_of_run(context: dg.AssetExecutionContext, plan: Plan) -> list[Node]:
    """Lists the nodes that all the steps of this Dagster run are to materialize."""
    assets = {key.to_user_string() for key in context.job_def.asset_layer.selected_asset_keys}
    partition = context.run.tags.get(PARTITION_TAG)
    return [node for node in plan.nodes if node.asset in assets and node.partition in ("", partition)]
