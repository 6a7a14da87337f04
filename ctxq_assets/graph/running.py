"""Materialize partitions from the command line, as recorded runs that need no daemon."""

import json
from collections.abc import Sequence
from types import SimpleNamespace

import dagster as dg

from ctxq_assets.graph.assets import study_assets
from ctxq_assets.graph.instance import instance_folder
from ctxq_assets.graph.location import resources
from ctxq_assets.graph.materializing import CLI_TAG, SCOPE_TAG
from ctxq_assets.graph.schedule import UNFINISHED
from ctxq_assets.pipeline.plan import Plan
from ctxq_assets.pipeline.project import Project
from ctxq_assets.pipeline.wiring import Node

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


class Runner:
    def __init__(self, plan: Plan, scope: Sequence[Node]) -> None:
        self.project, self.assets = plan.project, study_assets(plan)
        self.tags = {CLI_TAG: "true", SCOPE_TAG: json.dumps([str(node) for node in scope])}

    def __enter__(self) -> "Runner":
        self.instance = open_instance(self.project)
        return self

    def __exit__(self, *_: object) -> None:
        self.instance.dispose()

    def materialize(self, asset: str, partition: str = "") -> None:
        """Raises what the stage raised. Every step sees the study as it was when the command began."""
        try:
            dg.materialize(
                list(self.assets.values()),
                selection=[asset],
                partition_key=partition or None,
                instance=self.instance,
                resources=resources(self.project) | {"study": SimpleNamespace(project=lambda: self.project)},
                tags=self.tags,
                run_config=QUIET,
            )
        except dg.Failure as failure:
            raise failure.__cause__ or failure from None
        except dg.DagsterExecutionInterruptedError:
            raise KeyboardInterrupt from None


def open_instance(project: Project) -> dg.DagsterInstance:
    """A command that was killed leaves its run open, and holding the GPU pool. Such runs are closed here."""
    with project.lock():
        instance = dg.DagsterInstance.from_config(str(instance_folder(project.home)))
        for run in instance.get_runs(dg.RunsFilter(tags={CLI_TAG: "true"}, statuses=UNFINISHED)):
            instance.report_run_failed(run, "The command that ran this was killed.")
    return instance
