"""The scheduled backfill. A schedule's run requests are unordered, so it launches one run that orders the rest."""

import dagster as dg

from ctxq_assets.assets.views import VIEWS
from ctxq_assets.graph.edges import STUDY
from ctxq_assets.graph.presence import UNFINISHED
from ctxq_assets.graph.resources import StudyResource
from ctxq_assets.lineage.plan import Plan
from ctxq_assets.lineage.recording import is_recorded, last_results

BACKFILLS_TO_LOOK_AT = 20
update_job = dg.define_asset_job(
    "update_study", [STUDY], description="Rebuilds what is missing or stale, in order, and then the report."
)


def backfill_schedule(cron: str) -> dg.ScheduleDefinition:
    @dg.schedule(name="backfill", job=update_job, cron_schedule=cron, default_status=dg.DefaultScheduleStatus.STOPPED)
    def tick(context: dg.ScheduleEvaluationContext, study: StudyResource) -> dg.RunRequest | dg.SkipReason:
        """Backfills whatever is missing or stale. It never retries what failed or was interrupted."""
        plan = Plan(study.project())
        if work_under_way(context.instance) or plan.project.home.busy:
            return dg.SkipReason("Work is still under way.")
        if not _is_due(plan):
            return dg.SkipReason("Nothing is missing or stale, other than what failed or was interrupted.")
        return dg.RunRequest()

    return tick


def work_under_way(instance: dg.DagsterInstance) -> bool:
    backfills = instance.get_backfills(limit=BACKFILLS_TO_LOOK_AT)
    backfilling = any(backfill.status.name in ("REQUESTED", "CANCELING") for backfill in backfills)
    return backfilling or bool(instance.get_runs(dg.RunsFilter(statuses=UNFINISHED), limit=1))


def views_are_due(plan: Plan) -> bool:
    """Says whether the views lag behind the store, and have not failed on these very results."""
    results = last_results(plan.project)
    if results is None or not is_recorded(plan):
        return bool(plan.current)
    return any(view.is_behind(results) for view in VIEWS) and not any(view.has_failed(results) for view in VIEWS)


def _is_due(plan: Plan) -> bool:
    states = (plan.state(node) for node in plan.nodes)
    return any(state.recipe and state.status in ("missing", "stale") for state in states) or views_are_due(plan)
