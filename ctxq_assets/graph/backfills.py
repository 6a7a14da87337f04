"""Do all of a backfill's work in its first run.

Dagster would launch a process for each partition, in waves, and each would load the model again. So the first step
builds all that the backfill asks for, and then reports it in the backfill's name. Dagster finds nothing left to
launch but the partitions that failed, whose runs show why.
"""

from typing import Any

import dagster as dg

from ctxq_assets.assets.views import VIEWS
from ctxq_assets.graph.launch import BACKFILL_TAG, PARTITION_TAG, Backfill
from ctxq_assets.graph.pages import SHARED, WORK, partition_page, view_page
from ctxq_assets.graph.reporter import Reporter
from ctxq_assets.graph.runner import Runner
from ctxq_assets.graph.shown import Shown
from ctxq_assets.lineage.build import Built
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.plan import Plan
from ctxq_assets.lineage.recording import last_results


def do_backfill(context: dg.AssetExecutionContext, runner: Runner, backfill: Backfill) -> None:
    project = runner.launch.project
    with project.lock():
        # A partition's failure is raised by its own step, which Dagster has yet to run.
        runner.build(list(runner.launch.run.scope))
        failed_views = runner.finish()
        plan = Plan(project)
        reporter = Reporter(context, plan)
        runs = {run.run_id for run in context.instance.get_runs(dg.RunsFilter(tags={BACKFILL_TAG: backfill.id}))}
        own_assets = {key.to_user_string() for key in context.job_def.asset_layer.selected_asset_keys}

        def is_due(node: Node) -> bool:
            has_a_step = node.asset in own_assets and node.partition in ("", context.run.tags.get(PARTITION_TAG))
            materialized = reporter.history[node].materialized
            return node in backfill.nodes and not has_a_step and not (materialized and materialized.run_id in runs)

        # Children go first. Dagster launches a run for any whose parents it sees done before it.
        results = last_results(project)
        if results and not failed_views and set(runner.launch.run.scope) <= plan.current.keys():
            for view in reversed(VIEWS):
                if is_due(node := Node(view.name)):
                    page = view_page(view, results, rebuilt=False) | work_since(reporter.history[node], backfill)
                    reporter.report(node, view.stamp(results), page)
        for node, manifest in reversed(plan.current.items()):
            if is_due(node):
                page = partition_page(Built(manifest, reused=True), plan.setups[node.round])
                page |= work_since(reporter.history[node], backfill)
                reporter.report(node, manifest.revision, page, manifest.gates)


def work_since(shown: Shown, backfill: Backfill) -> dict[str, Any]:
    """Returns what a node's page says of how it was made, if this backfill has made it."""
    if not shown.materialized or shown.materialized.timestamp < backfill.began:
        return {}
    return {key: value for key in (WORK, SHARED) if (value := shown.entry(key))}
