"""`ctxq run`."""

import signal
import sys
import time
from typing import TYPE_CHECKING

import typer

from ctxq_assets.commands.status import describe
from ctxq_assets.commands.terminal import say, showing_progress
from ctxq_assets.pipeline.cost import check_disk, estimate
from ctxq_assets.pipeline.plan import Plan
from ctxq_assets.pipeline.project import Project
from ctxq_assets.pipeline.wiring import ASSETS, INPUT_ASSETS, Node
from ctxq_assets.report.views import behind, last_built
from ctxq_assets.stages.inputs import prepared_inputs
from ctxq_resources.errors import CtxqError, InputError
from ctxq_resources.gates import GateFailed

if TYPE_CHECKING:
    from ctxq_assets.graph.running import Runner


def run(project: Project, rounds: list[str], genres: list[str], until: str | None, yes: bool) -> None:
    plan = Plan(project)
    scope = _scope(plan, rounds, genres, until)
    problems: list[Exception] = []
    if any(not plan.state(node).manifest for node in scope) or behind(plan):
        from ctxq_assets.graph.running import Runner

        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
        signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
        # Held throughout, so that a second command waits and then finds the work done.
        with project.lock(), showing_progress():
            if any(node.asset in INPUT_ASSETS and not plan.state(node).manifest for node in scope):
                say("Checking the study's inputs")
                prepared_inputs(project)
            with Runner(plan, scope) as runner:
                problems = _build(runner, [node for node in scope if node.asset in INPUT_ASSETS])
                _weigh(Plan(project), scope, yes)
                problems += _build(runner, [node for node in scope if node.asset not in INPUT_ASSETS])
                problems += _views(runner)
    else:
        project.remember()
        say("Everything asked for is current.")
    if not behind(plan := Plan(project)):
        for heading, sentences in last_built(project)["findings"].items():
            say(f"\n{heading}", "bold")
            say("\n".join(f"  - {sentence}" for sentence in sentences))
        say(f"\nTables: {project.database}\nReport: {project.report}")
    unbuilt = [f"{node} was not built: {state.reason}" for node in scope if not (state := plan.state(node)).manifest]
    if problems or unbuilt:
        raise problems[0] if problems else CtxqError(unbuilt[0])


def _scope(plan: Plan, rounds: list[str], genres: list[str], until: str | None) -> list[Node]:
    known = {"round": (rounds, list(plan.views)), "genre": (genres, list(plan.project.study.genres))}
    if unknown := [
        f"the study has no {kind} `{n}`, only {', '.join(have)}"
        for kind, (asked, have) in known.items()
        for n in asked
        if n not in have
    ]:
        raise InputError(unknown)
    last = ASSETS.index({"packs": "feature_packs_mix", None: ASSETS[-1]}.get(until) or str(until))
    wanted = [
        node for node in plan.nodes if node.round in (rounds or [node.round]) and node.genre in (genres or [node.genre])
    ]
    return [node for node in plan.needed_for(wanted) if ASSETS.index(node.asset) <= last]


def _weigh(plan: Plan, scope: list[Node], yes: bool) -> None:
    cost, project = estimate(plan, scope), plan.project
    check_disk(plan, cost)
    if project.study.gce and cost.gpu_hours:
        say("\n".join(describe(project, cost)))
        if not (yes or (sys.stdin.isatty() and typer.confirm(f"Rent A100s in project {project.study.gce.project}?"))):
            raise CtxqError("nothing more was rented. To go ahead, answer yes or pass --yes")


def _build(runner: "Runner", nodes: list[Node]) -> list[Exception]:
    """A failed gate stops what depends on it. Any other failure would only repeat, so it stops the run."""
    problems: list[Exception] = []
    for node in nodes:
        state, started = Plan(runner.project).state(node), time.monotonic()
        if state.recipe and not state.manifest:
            try:
                runner.materialize(node.asset, node.partition)
                say(f"{node}: built in {time.monotonic() - started:.1f} s")
            except Exception as error:
                say(f"{node}: failed", "red")
                problems.append(error)
                if not isinstance(error, GateFailed) or runner.project.study.gce:
                    break
    return problems


def _views(runner: "Runner") -> list[Exception]:
    try:
        for view in behind(Plan(runner.project)):
            started = time.monotonic()
            runner.materialize(view)
            say(f"{view}: built in {time.monotonic() - started:.1f} s")
    except CtxqError as error:
        return [error]
    return []
