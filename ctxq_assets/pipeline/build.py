"""Build one partition: refuse inputs that are not current, and publish only what passes its gates."""

import importlib
from contextlib import suppress

from ctxq_assets.pipeline.pins import store_pins
from ctxq_assets.pipeline.plan import Plan
from ctxq_assets.pipeline.project import Project
from ctxq_assets.pipeline.step import RunOptions, Step
from ctxq_assets.pipeline.wiring import FEATURE_ASSETS, INPUT_ASSETS, READOUT_ASSETS, Node
from ctxq_resources.errors import CtxqError, InputError, StoreError
from ctxq_resources.gates import GateFailed
from ctxq_resources.store.revisions import Manifest

INTERRUPTED = "it was interrupted, or timed out, before it finished"
STAGES = (
    dict.fromkeys(INPUT_ASSETS, "inputs")
    | dict.fromkeys(FEATURE_ASSETS, "feature_packs")
    | dict.fromkeys(READOUT_ASSETS, "readout")
)


def build(project: Project, node: Node, options: RunOptions) -> Manifest:
    with project.lock():
        plan = Plan(project, options.retry_before)
        # Dagster cannot order an asset's partitions after one another.
        for source in plan.inputs(node):
            if source.asset == node.asset and plan.seen_from(node.round, source).pending:
                build(project, source, options)
                plan = Plan(project, options.retry_before)
        state = plan.state(node)
        if state.manifest:
            project.remember()
            return state.manifest
        if state.recipe is None or state.status == "failed":
            raise CtxqError(f"{node} was not built: {state.reason}")
        store_pins(project, plan.pins)
        # Marked first, so that even a killed process leaves a failure that no schedule will retry.
        project.revisions.fail(state.recipe, INTERRUPTED)
        stage = importlib.import_module(f"ctxq_assets.stages.{STAGES.get(node.asset, node.asset)}")
        try:
            step = Step(plan, node)
            step.check_limits()
            manifest = project.revisions.publish(state.recipe, stage.build(step, options))
        except Exception as error:
            reason = str(error) if isinstance(error, CtxqError) else f"{type(error).__name__}: {error}"
            with suppress(StoreError):  # a full disk; the mark above stands
                project.revisions.fail(state.recipe, reason, error.gates if isinstance(error, GateFailed) else [])
                if not isinstance(error, InputError):
                    project.remember()
            raise
        project.remember()
        return manifest
