"""Assemble a study's definitions."""

import os
import warnings

import dagster as dg

from ctxq_assets.graph.assets import study_assets
from ctxq_assets.graph.resources import StudyResource
from ctxq_assets.graph.schedule import backfill_schedule
from ctxq_assets.pipeline.plan import Plan
from ctxq_assets.pipeline.project import Project
from ctxq_resources.compute.resource import ComputeResource

warnings.filterwarnings("ignore", category=dg.PreviewWarning)
warnings.filterwarnings("ignore", category=dg.BetaWarning)


def resources(project: Project) -> dict[str, object]:
    return {
        "study": StudyResource(study=str(project.path), home=str(project.home)),
        "compute": ComputeResource(poll_seconds=float(os.environ.get("CTXQ_POLL_SECONDS", 15))),
    }


def definitions(project: Project) -> dg.Definitions:
    plan = Plan(project)
    return dg.Definitions(
        assets=study_assets(plan).values(),
        schedules=[backfill_schedule(project.study.schedule, plan.nodes)],
        resources=resources(project),
        executor=dg.in_process_executor,  # a run is a process already, and a step's own would import it all again
    )
