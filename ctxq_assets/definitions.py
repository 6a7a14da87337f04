"""The code location for `dagster dev` and `ctxq ui`. CTXQ_STUDY and CTXQ_HOME choose the study."""

import os

import dagster as dg

from ctxq_assets.catalogue import open_project
from ctxq_assets.graph.location import definitions
from ctxq_resources.collector import collect_garbage_seldom


@dg.definitions
def defs() -> dg.Definitions:
    collect_garbage_seldom()  # each run of the UI is a process that starts here
    return definitions(open_project(os.environ.get("CTXQ_STUDY", "demo"), os.environ.get("CTXQ_HOME")))
