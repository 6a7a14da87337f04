"""What a step needs to know of how it was launched."""

import time
from dataclasses import dataclass

import dagster as dg

from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.plan import Plan
from ctxq_assets.lineage.project import Project
from ctxq_assets.lineage.run import Run
from ctxq_resources.compute.protocol import Machines

BACKFILL_TAG, PARTITION_TAG = "dagster/backfill", "dagster/partition"
SCHEDULE_TAG, SENSOR_TAG = "dagster/schedule_name", "dagster/sensor_name"
STARTED_BY_TAG = "ctxq/started_by"  # the command, or the run, that started a run in its own process


@dataclass(frozen=True)
class Backfill:
    id: str
    began: float
    nodes: frozenset[Node]  # all that it asks for, views too


@dataclass(frozen=True)
class Launch:
    project: Project
    run: Run
    backfill: Backfill | None = None
    by_runner: bool = False  # a runner sees to the views itself, once it is done


def launch_of(context: dg.AssetExecutionContext, project: Project, machines: Machines) -> Launch:
    """Reads from a Dagster run what it was asked to build, and what it may try again."""
    plan, dagster_run = Plan(project), context.run
    first_events = context.instance.get_records_for_run(dagster_run.run_id, limit=1).records
    began = first_events[0].timestamp if first_events else time.time()
    own, backfill = nodes_of_run(context, plan), _backfill_of(context)
    # A re-execution inherits its original's tags, but a user has asked for it.
    asked_again = dagster_run.parent_run_id is not None
    if backfill is None:
        scheduled = SCHEDULE_TAG in dagster_run.tags and not asked_again
        return Launch(project, Run(machines, own, 0 if scheduled else began))
    scope = [node for node in plan.nodes if node in backfill.nodes]
    if asked_again:  # it goes on with the part of the backfill that waited for it
        scope = [node for node in scope if set(own) & set(plan.needed_for([node]))]
        return Launch(project, Run(machines, scope, began), backfill)
    return Launch(project, Run(machines, scope, backfill.began), backfill)


def _backfill_of(context: dg.AssetExecutionContext) -> Backfill | None:
    backfill_id = context.run.tags.get(BACKFILL_TAG)
    found = context.instance.get_backfill(backfill_id) if backfill_id else None
    if found is None or found.asset_backfill_data is None:
        return None
    targets = found.asset_backfill_data.target_subset.iterate_asset_partitions()
    nodes = frozenset(Node.named(f"{key.to_user_string()}/{partition or ''}") for key, partition in targets)
    return Backfill(found.backfill_id, found.backfill_timestamp, nodes)


def nodes_of_run(context: dg.AssetExecutionContext, plan: Plan) -> list[Node]:
    """Lists the nodes that all the steps of this Dagster run are to materialize."""
    assets = {key.to_user_string() for key in context.job_def.asset_layer.selected_asset_keys}
    partition = context.run.tags.get(PARTITION_TAG)
    return [node for node in plan.nodes if node.asset in assets and node.partition in ("", partition)]
