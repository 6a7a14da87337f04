"""The Dagster run in which `ctxq run` does its work, so that the UI shows it."""

from collections.abc import Callable

import dagster as dg

from ctxq_assets.graph.assets import reporting_errors, runner_within
from ctxq_assets.graph.headway import Voice
from ctxq_assets.graph.instance import open_instance
from ctxq_assets.graph.launch import STARTED_BY_TAG, Launch
from ctxq_assets.graph.presence import presence
from ctxq_assets.graph.runner import QUIET, Runner


def as_a_run(launch: Launch, voice: Voice, work: Callable[[Runner], None]) -> None:
    """Calls `work` within a recorded run, and raises whatever it raised. The caller holds the home's lock."""

    @dg.op(required_resource_keys={"presence"})
    def build_what_is_behind(context: dg.OpExecutionContext) -> None:
        with reporting_errors(context):
            work(runner_within(context, launch, voice))

    @dg.job(resource_defs={"presence": presence})
    def ctxq_run() -> None:
        build_what_is_behind()

    with open_instance(launch.project.home) as instance:
        try:
            ctxq_run.execute_in_process(QUIET, instance, tags={STARTED_BY_TAG: "ctxq run"})
        except dg.Failure as failure:
            raise failure.__cause__ or failure from None
        except dg.DagsterExecutionInterruptedError:
            raise KeyboardInterrupt from None
