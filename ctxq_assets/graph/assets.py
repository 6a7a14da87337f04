"""Make Dagster's asset definitions from the catalogue."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dagster as dg

from ctxq_assets.assets.views import VIEWS, View
from ctxq_assets.graph.checks import check_specs
from ctxq_assets.graph.edges import STUDY, dependencies, on_study_file, partitions_of, read_by_view, study_file_spec
from ctxq_assets.graph.headway import Voice
from ctxq_assets.graph.launch import STARTED_BY_TAG, Launch
from ctxq_assets.graph.reporter import Context
from ctxq_assets.graph.resources import StudyResource
from ctxq_assets.graph.runner import Runner
from ctxq_assets.graph.steps import LOG_SECONDS, partition_step, study_step, view_step
from ctxq_assets.lineage.asset import Asset
from ctxq_assets.lineage.plan import Plan
from ctxq_resources.compute.resource import ComputeResource
from ctxq_resources.errors import CtxqError
from ctxq_resources.progress import throttled

GPU_POOL = "gpu"
Definition = dg.AssetsDefinition | dg.AssetSpec


def study_assets(plan: Plan) -> list[Definition]:
    assets = [asset for asset in plan.project.assets.values() if any(node.asset == asset.name for node in plan.nodes)]
    definitions: list[Definition] = [study_file_spec(plan), _whole_study]
    definitions += [_partition_op(plan, asset) for asset in assets]
    for view in VIEWS:
        definitions.append(_view_op(view, sorted({node.asset for node in read_by_view(plan, view.name)})))
    return definitions


def runner_within(context: Context, launch: Launch, voice: Voice | None = None) -> Runner:
    """Returns a runner that works in this step. Without a voice, it speaks to the run's log."""
    to_the_log = Voice(context.log.info, throttled(lambda update: context.log.info(str(update)), LOG_SECONDS))
    return Runner(context, launch, voice or to_the_log, lambda: study_assets(Plan(launch.project)))


@contextmanager
def reporting_errors(context: Context) -> Iterator[None]:
    """Shows an error that a user can act on as its message, and an interrupt as a cancellation."""
    try:
        yield
    except CtxqError as error:
        raise dg.Failure(str(error), allow_retries=False) from error
    except dg.DagsterExecutionInterruptedError, KeyboardInterrupt:
        if STARTED_BY_TAG in context.run.tags:  # nobody cancelled this very run, so Dagster would call it failed
            context.instance.report_run_canceling(context.run, "What started this run was interrupted.")
        raise


def _partition_op(plan: Plan, asset: Asset) -> dg.AssetsDefinition:
    """Returns a `multi_asset` of one asset, since only that kind lets its checks be executed without it."""
    partitions = partitions_of(plan, asset.name)
    spec = dg.AssetSpec(
        asset.name,
        deps=dependencies(plan, asset.name),
        group_name=asset.group,
        description=asset.description,
        code_version=str(asset.version),
        partitions_def=partitions,
    )
    checks, pool = check_specs(asset, partitions), GPU_POOL if asset.uses_gpu else None

    @dg.multi_asset(name=asset.name, specs=[spec], check_specs=checks, can_subset=True, pool=pool)
    def op(
        context: dg.AssetExecutionContext,
        study: StudyResource,
        compute: ComputeResource,
        presence: dg.ResourceParam[None],
    ) -> Iterator[Any]:
        with reporting_errors(context):
            yield from partition_step(context, runner_within(context, study.launch(context, compute)), asset.name)

    return op


def _view_op(view: View, reads: list[str]) -> dg.AssetsDefinition:
    @dg.asset(name=view.name, deps=reads, group_name="views", description=view.description)
    def op(
        context: dg.AssetExecutionContext,
        study: StudyResource,
        compute: ComputeResource,
        presence: dg.ResourceParam[None],
    ) -> dg.MaterializeResult:
        with reporting_errors(context):
            return view_step(study.launch(context, compute), view)

    return op


@dg.asset(name=STUDY, deps=[on_study_file(STUDY)], group_name="control", pool=GPU_POOL)
def _whole_study(
    context: dg.AssetExecutionContext, study: StudyResource, compute: ComputeResource, presence: dg.ResourceParam[None]
) -> dg.MaterializeResult:
    """The whole study. Materialize it to rebuild just what is missing or stale, as `ctxq run` does.

    The page of `study_file` lists those partitions, and says why.
    """
    with reporting_errors(context):
        return study_step(context, runner_within(context, study.launch(context, compute)))
