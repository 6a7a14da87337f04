"""What a Dagster step does: it builds its partitions, and reports each revision and each gate."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import dagster as dg

from ctxq_assets.assets.views import REPORT, View
from ctxq_assets.graph.backfills import do_backfill, work_since
from ctxq_assets.graph.checks import check_results
from ctxq_assets.graph.launch import PARTITION_TAG, Launch, nodes_of_run
from ctxq_assets.graph.pages import partition_page, view_page, whole_study_page
from ctxq_assets.graph.runner import Runner
from ctxq_assets.graph.shown import Shown
from ctxq_assets.lineage.build import build
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.plan import Plan
from ctxq_assets.lineage.project import Project
from ctxq_assets.lineage.recording import last_results, record_later_edits, record_results
from ctxq_assets.lineage.states import LastResults
from ctxq_resources.errors import CtxqError
from ctxq_resources.gates import any_failed
from ctxq_resources.progress import listening

LOG_SECONDS = 20


def partition_step(context: dg.AssetExecutionContext, runner: Runner, asset: str) -> Iterator[Any]:
    """Builds the run's partition of an asset or, if only checks were selected, shows its gates."""
    launch, began = runner.launch, time.time()
    if not context.selected_asset_keys:
        yield from _checks_alone(context, runner, asset)
        return
    node = Node.named(f"{asset}/{context.partition_key}") if context.assets_def.partitions_def else Node(asset)
    if launch.backfill:
        do_backfill(context, runner, launch.backfill)
        began = time.time()
    failure = None
    try:
        result = _materialize(context, launch, node)
    except Exception as error:
        failure = error
        yield from check_results(context, asset, Plan(launch.project).state(node).gates)
    else:
        yield result
    _show_other_gates(context, runner, node, failure is not None, began)
    if not (launch.by_runner or launch.backfill):
        _see_to_the_results(context, launch.project, node, failed=failure is not None)
    if failure:
        raise failure


def view_step(launch: Launch, view: View) -> dg.MaterializeResult:
    with launch.project.lock():
        if not launch.by_runner:
            record_results(Plan(launch.project))
        results = _last_results(launch.project)
        rebuilt = view.refresh(results)
    metadata = view_page(view, results, rebuilt)
    return dg.MaterializeResult(data_version=dg.DataVersion(view.stamp(results)), metadata=metadata)


def study_step(context: dg.AssetExecutionContext, runner: Runner) -> dg.MaterializeResult:
    """Brings the whole study up to date, except in a backfill, which builds only what was chosen for it."""
    launch, project = runner.launch, runner.launch.project
    if launch.backfill is None:
        with project.lock():
            nodes = Plan(project).nodes
            runner = replace(runner, launch=replace(launch, run=replace(launch.run, scope=nodes)))
            if failures := runner.build(nodes) + runner.finish():
                raise failures[0]
    return dg.MaterializeResult(metadata=whole_study_page(Plan(project)))


def _checks_alone(context: dg.AssetExecutionContext, runner: Runner, asset: str) -> Iterator[dg.AssetCheckResult]:
    """Shows the gates of the run's partition as they stand, or those of every partition if it names none."""
    plan, partition = Plan(runner.launch.project), context.run.tags.get(PARTITION_TAG, "")
    gates = {node: plan.state(node).gates for node in plan.nodes if node.asset == asset}
    for node in sorted(gates, key=lambda node: any_failed(gates[node])):  # an asset's summary shows the latest result
        if node.partition == partition:
            yield from check_results(context, asset, gates[node])
        elif not partition:
            runner.show_gates(node)


def _materialize(context: dg.AssetExecutionContext, launch: Launch, node: Node) -> dg.MaterializeResult:
    with listening(lambda update: context.log.info(str(update)), LOG_SECONDS):
        built = build(launch.project, node, launch.run)
    context.log.info(f"{'Reused' if built.reused else 'Built'} {node}, at revision {built.manifest.revision}.")
    page = partition_page(built, Plan(launch.project).setups[node.round])
    if launch.backfill and built.reused:
        page |= work_since(Shown(context.instance, node), launch.backfill)
    return dg.MaterializeResult(
        asset_key=node.asset,
        data_version=dg.DataVersion(built.manifest.revision),
        metadata=page,
        check_results=check_results(context, node.asset, built.manifest.gates),
    )


def _show_other_gates(context: dg.AssetExecutionContext, runner: Runner, own: Node, failed: bool, began: float) -> None:
    """Gives each check that this step has disturbed its true result, in a small run of its own.

    A shared job can fail another partition's gate. And once a run fails, Dagster takes each of its checks that gave
    no result for a failed one, though its gate never ran.
    """
    plan = Plan(runner.launch.project)
    steps = context.instance.get_run_step_stats(context.run.run_id)
    ended = {step.step_key: step.status.name for step in steps if step.status and step.end_time}
    disturbed = {node for node in plan.nodes if plan.state(node).since >= began and any_failed(plan.state(node).gates)}
    if failed:
        in_run = nodes_of_run(context, plan)
        disturbed.update(node for node in in_run if node.asset in ended or own in plan.needed_for([node]))
    elif "FAILURE" in ended.values():
        disturbed.add(own)
    for node in sorted(disturbed, key=plan.nodes.index):
        runner.show_gates(node)


def _see_to_the_results(context: dg.AssetExecutionContext, project: Project, node: Node, failed: bool) -> None:
    """After a failure, a run never reaches the views. So the failed step, or one that ends a branch, refreshes them."""
    try:
        with project.lock():
            record_later_edits(project)
            plan, results = Plan(project), _last_results(project)
            others = (other for other in plan.nodes if other.asset != node.asset)
            ends_a_branch = all(source.asset != node.asset for other in others for source in plan.inputs(other))
            any_failure = any(plan.state(other).status == "failed" for other in plan.nodes)
            if failed or (ends_a_branch and (any_failure or results.snapshot.out_of_date)):
                REPORT.refresh(results)
    except CtxqError as error:
        context.log.error(f"The tables and the report could not be rebuilt: {error}")


def _last_results(project: Project) -> LastResults:
    results = last_results(project)
    if results is None:
        raise CtxqError("this study has no results yet")
    return results
