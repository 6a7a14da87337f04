"""Assemble a study's definitions."""

import dagster as dg

from ctxq_assets.graph.assets import study_assets
from ctxq_assets.graph.resources import resources
from ctxq_assets.graph.schedule import backfill_schedule
from ctxq_assets.graph.watching import watch_study
from ctxq_assets.lineage.plan import Plan
from ctxq_assets.lineage.project import Project


def definitions(project: Project) -> dg.Definitions:
    return dg.Definitions(
        assets=study_assets(Plan(project)),
        schedules=[backfill_schedule(project.study.schedule)],
        sensors=[watch_study],
        resources=resources(project),
        executor=dg.in_process_executor,  # a run is a process already, and a step's own would import it all again
    )
