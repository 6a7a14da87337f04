"""The resources of a study's definitions."""

import os
from dataclasses import dataclass

import dagster as dg

from ctxq_assets.catalogue import open_project
from ctxq_assets.graph.launch import Launch, launch_of
from ctxq_assets.graph.presence import presence
from ctxq_assets.lineage.project import Project
from ctxq_resources.compute.protocol import Machines
from ctxq_resources.compute.resource import ComputeResource


class StudyResource(dg.ConfigurableResource):
    """A study file, with its model, its home and its store. Each step opens it anew, so an edit needs no reload."""

    study: str
    home: str

    def project(self) -> Project:
        return open_project(self.study, self.home)

    def launch(self, context: dg.AssetExecutionContext, machines: Machines) -> Launch:
        return launch_of(context, self.project(), machines)


@dataclass(frozen=True)
class SettledStudy:
    """It stands in for `StudyResource` in a runner's steps, whose study and scope are settled already."""

    settled: Launch

    def launch(self, context: dg.AssetExecutionContext, machines: Machines) -> Launch:
        return self.settled


def compute_resource() -> ComputeResource:
    return ComputeResource(poll_seconds=float(os.environ.get("CTXQ_POLL_SECONDS", 15)))


def resources(project: Project) -> dict[str, object]:
    return {
        "study": StudyResource(study=str(project.path), home=str(project.home.folder)),
        "compute": compute_resource(),
        "presence": presence,
    }
