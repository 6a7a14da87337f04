"""The scheduled backfill. A schedule's run requests are unordered, so its job asks the web server for a real one."""

import json
import os
from typing import Any

import dagster as dg
import requests

from ctxq_assets.graph.materializing import SCHEDULED_TAG, SCOPE_TAG
from ctxq_assets.graph.resources import StudyResource
from ctxq_assets.pipeline.plan import Plan
from ctxq_assets.pipeline.wiring import Node
from ctxq_assets.report.views import behind

UNFINISHED = [dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED", "CANCELING")]
SURVEY = """query($run: ID!) {
  runOrError(runId: $run) { __typename }
  partitionBackfillsOrError(filters: {statuses: [REQUESTED, CANCELING]}) {
    ... on PartitionBackfills { results { id } }
  }
}"""
LAUNCH = """mutation($params: LaunchBackfillParams!) {
  launchPartitionBackfill(backfillParams: $params) {
    __typename ... on LaunchBackfillSuccess { backfillId } ... on PythonError { message }
  }
}"""


def graphql(query: str, **variables: Any) -> dict[str, Any]:
    url = f"http://127.0.0.1:{os.environ.get('CTXQ_PORT', '3000')}/graphql"
    with requests.Session() as session:
        session.trust_env = False  # a proxy has no business with loopback
        reply = session.post(url, json={"query": query, "variables": variables}, timeout=120)
    reply.raise_for_status()
    return reply.json()["data"]


def backfill_parameters(nodes: list[Node], tags: dict[str, str]) -> dict[str, Any]:
    """These partitions, then the views."""
    keys: dict[str, list[str]] = {}
    for node in (*nodes, Node("skill_tables"), Node("figures")):
        keys.setdefault(node.asset, []).append(node.partition)
    selectors = [
        {"assetKey": {"path": [asset]}}
        | ({"partitions": {"ranges": [{"start": key, "end": key} for key in listed]}} if any(listed) else {})
        for asset, listed in keys.items()
    ]
    return {
        "partitionsByAssets": selectors,
        "tags": [{"key": key, "value": value} for key, value in tags.items()],
    }


def _due(study: StudyResource) -> list[Node] | None:
    """None when all is current, or cannot be made so without the user."""
    plan = Plan(study.project())
    nodes = [node for node in plan.nodes if plan.state(node).pending]
    # A study that has failed at its first step keeps the views of its last good run.
    return nodes if nodes or (behind(plan) and any(plan.state(node).manifest for node in plan.nodes)) else None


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


def backfill_schedule(cron: str) -> dg.ScheduleDefinition:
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
        return (
            dg.SkipReason("Nothing is missing or stale, other than what failed.")
            if _due(study) is None
            else dg.RunRequest()
        )

    return tick
