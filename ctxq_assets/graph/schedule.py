"""The scheduled backfill. A schedule's run requests are unordered, so its job asks the web server for a real one."""

import json

import dagster as dg

from ctxq_assets.graph.materializing import SCHEDULED_TAG, SCOPE_TAG
from ctxq_assets.graph.resources import StudyResource
from ctxq_assets.graph.web_server import LAUNCH, SURVEY, backfill_parameters, graphql
from ctxq_assets.pipeline.plan import Plan
from ctxq_assets.pipeline.wiring import Node
from ctxq_assets.report.views import behind, has_failed

UNFINISHED = [dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED", "CANCELING")]


def _due(study: StudyResource) -> list[Node] | None:
    """None when all is current, or cannot be made so without the user."""
    plan = Plan(study.project())
    nodes = [node for node in plan.nodes if plan.state(node).pending]
    # A study that has failed at its first step keeps the views of its last good run.
    views = behind(plan) and not has_failed(plan) and any(plan.state(node).manifest for node in plan.nodes)
    return nodes if nodes or views else None


@dg.op(description="Launches a backfill of what is missing or stale.")
def launch_backfill(context: dg.OpExecutionContext, study: StudyResource) -> None:
    survey = graphql(SURVEY, run=context.run.run_id)
    if survey["runOrError"]["__typename"] != "Run":
        raise dg.Failure("the server on this port is another Dagster instance's. Set CTXQ_PORT to this one's port")
    if survey["partitionBackfillsOrError"]["results"] or (nodes := _due(study)) is None:
        context.log.info("A backfill is under way, or nothing is left to do.")
        return
    tags = {SCHEDULED_TAG: "true", SCOPE_TAG: json.dumps([str(node) for node in nodes])}
    launched = graphql(LAUNCH, params=backfill_parameters(nodes, tags))["launchPartitionBackfill"]
    if "backfillId" not in launched:
        raise dg.Failure(f"the backfill was refused: {launched}")
    context.log.info(f"Backfill {launched['backfillId']} covers {len(nodes)} partitions.")


@dg.job(executor_def=dg.in_process_executor)
def backfill_job() -> None:
    launch_backfill()


def backfill_schedule(cron: str, loaded: list[Node]) -> dg.ScheduleDefinition:
    @dg.schedule(name="backfill", job=backfill_job, cron_schedule=cron, default_status=dg.DefaultScheduleStatus.STOPPED)
    def tick(context: dg.ScheduleEvaluationContext, study: StudyResource) -> dg.RunRequest | dg.SkipReason:
        """Backfills whatever is missing or stale. It never retries a recipe that failed."""
        instance = context.instance
        running = instance.get_runs(dg.RunsFilter(job_name=backfill_job.name, statuses=UNFINISHED), limit=1)
        backfilling = any(
            backfill.status.name in ("REQUESTED", "CANCELING") for backfill in instance.get_backfills(limit=20)
        )
        if running or backfilling or study.project().busy:
            return dg.SkipReason("Work is still under way.")
        if (due := _due(study)) is None:
            return dg.SkipReason("Nothing is missing or stale, other than what failed.")
        if set(due) - set(loaded):
            return dg.SkipReason("The study has new partitions: reload definitions.")
        return dg.RunRequest()

    return tick
