"""Build one node: refuse inputs that are not current, and publish only what passes its gates."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ctxq_assets.lineage.attempts import Attempt, Attempts
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.plan import Plan
from ctxq_assets.lineage.project import Project
from ctxq_assets.lineage.recording import record_results, record_start
from ctxq_assets.lineage.run import Run
from ctxq_assets.lineage.step import Step
from ctxq_resources.errors import CtxqError, StoreError
from ctxq_resources.gates import GateFailed, any_failed
from ctxq_resources.store.revisions import Manifest


@dataclass(frozen=True)
class Built:
    manifest: Manifest
    reused: bool  # whether the store held this very revision already
    shared_with: Sequence[str] = ()  # the other nodes that its job served


def build(project: Project, node: Node, run: Run) -> Built:
    with project.lock():
        plan = Plan(project)
        # Dagster cannot order an asset's partitions after one another.
        for source in plan.live_inputs(node):
            if source.asset == node.asset and run.may_try(plan.state(source)):
                build(project, source, run)
                plan = Plan(project)
        state = plan.state(node)
        if state.manifest:
            record_results(plan)
            return Built(state.manifest, reused=True)
        if state.recipe is None or not run.may_try(state):
            record_results(plan)
            refusal = f"{node} was not built: {state.reason}"
            raise GateFailed(state.gates, refusal) if any_failed(state.gates) else CtxqError(refusal)

        attempts, aim, prepared = Attempts(project.store), plan.aim(node), plan.attempt(node)
        record_start(plan)
        # Marked first, so that even a killed process leaves a trace, which no schedule retries.
        attempts.put(aim, Attempt(outcome="running", shared_with=prepared.shared_with if prepared else []))
        try:
            output = project.assets[node.asset].build(Step(Plan(project), node), run)
            manifest = project.revisions.publish(state.recipe, output)
        except Exception as error:
            with suppress(StoreError):  # on a full disk the mark above stands
                attempts.put(aim, _failure(error))
                record_results(Plan(project), supersede=isinstance(error, GateFailed))
            raise
        shared_with = attempts.all()[aim].shared_with
        attempts.drop(aim)
        before = plan.record.latest.get(str(node))
        same = before is not None and before.revision == manifest.revision
        record_results(Plan(project), supersede=not same)
        # Files that were saved anew are read again, and may give the revision that there was.
        return Built(manifest, reused=same and bool(state.recipe.sources), shared_with=shared_with)


def share_job(step: Step, companions: Sequence[Step], job: Callable[[Sequence[Step]], None], rented: bool) -> None:
    """Runs one job for a step and its companions, and tells each of them how it ended.

    A gate fails only the partition that owns it, and the job is then run again without that one. A rented job is
    not: its failure counts for all that it served, or each of them would rent for it again.
    """
    plan, attempts = Plan(step.project), Attempts(step.store)

    def tell(steps: Sequence[Step], outcome: Attempt) -> None:
        for one in steps:
            others = [str(other.node) for other in (step, *companions) if other.node != one.node]
            attempts.put(plan.aim(one.node), outcome.model_copy(update={"shared_with": others}))

    while True:
        tell([step, *companions], Attempt(outcome="running"))
        try:
            job([step, *companions])
        except Exception as error:
            by_owner = error.by_owner if isinstance(error, GateFailed) else {}
            at_fault = [other for other in companions if str(other.node) in by_owner]
            for other in at_fault:
                tell([other], _failure(GateFailed(by_owner[str(other.node)])))
            companions = [other for other in companions if other not in at_fault]
            own_gates = by_owner.get(str(step.node))
            if at_fault and not own_gates and not rented:
                continue
            for other in companions:
                if rented:
                    tell([other], Attempt(outcome="failed", reason=f"the job shared with {step.node} failed: {error}"))
                else:
                    attempts.drop(plan.aim(other.node))
            if own_gates:
                raise GateFailed(own_gates) from error
            if at_fault:
                raise GateFailed([], f"its job stopped at {at_fault[0].node}: {error}") from error
            raise
        tell(companions, Attempt(outcome="prepared"))
        return


def _failure(error: Exception) -> Attempt:
    reason = str(error) if isinstance(error, CtxqError) else f"{type(error).__name__}: {error}"
    return Attempt(outcome="failed", reason=reason, gates=error.gates if isinstance(error, GateFailed) else [])
