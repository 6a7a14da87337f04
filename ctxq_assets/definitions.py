"""The code location for `dagster dev` and `ctxq ui`. CTXQ_STUDY and CTXQ_HOME choose the study."""

import os

import dagster as dg

from ctxq_assets.graph.location import definitions
from ctxq_assets.pipeline.project import Project


@dg.definitions
def defs() -> dg.Definitions:
    return definitions(Project.open(os.environ.get("CTXQ_STUDY", "demo"), os.environ.get("CTXQ_HOME")))
