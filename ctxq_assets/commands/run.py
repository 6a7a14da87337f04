"""`ctxq run`."""

import signal
import sys
from collections.abc import Collection

import typer

from ctxq_assets.assets.views import VIEWS
from ctxq_assets.assets.views.view import ViewNotes
from ctxq_assets.assets.work.cost import check_disk
from ctxq_assets.assets.work.estimate import estimate
from ctxq_assets.commands.hardware import describe_hardware
from ctxq_assets.commands.status import describe
from ctxq_assets.commands.terminal import progress_display, say
from ctxq_assets.lineage.look_ahead import INPUTS_GROUP
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.plan import Plan
from ctxq_assets.lineage.project import Project
from ctxq_assets.lineage.recording import is_recorded, last_results
from ctxq_assets.lineage.run import Run
from ctxq_resources.errors import CtxqError, InputError


def run(project: Project, rounds: list[str], genres: list[str], until: str | None, yes: bool) -> None:
    plan = Plan(project)
    scope = _scope(plan, rounds, genres, until)
    failure = None
    # A read-only home that has been moved cannot note its new place, and loses nothing by that.
    recorded = is_recorded(plan) or not project.home.writable
    if set(scope) <= plan.current.keys() and recorded and _views_are_current(project):
        say("Everything asked for is current.")
    else:
        failure = _build(project, scope, yes)
    if _views_are_current(project) and not isinstance(failure, InputError):
        _print_findings(project)
    if failure:
        raise failure
    plan = Plan(project)
    for node in scope:
        if node not in plan.current:
            raise CtxqError(f"{node} was not built: {plan.state(node).reason}")


def _scope(plan: Plan, rounds: list[str], genres: list[str], until: str | None) -> list[Node]:
    """Lists what the options ask for, and all that it needs."""
    problems = [*_unknown("round", rounds, plan.setups), *_unknown("genre", genres, plan.study.genres)]
    if problems:
        raise InputError(problems)
    assets = list(plan.project.assets.values())
    if until:
        assets = assets[: 1 + max(index for index, asset in enumerate(assets) if asset.stage == until)]
    wanted = [
        node for node in plan.nodes if (not rounds or node.round in rounds) and (not genres or node.genre in genres)
    ]
    return [node for node in plan.needed_for(wanted) if plan.project.assets[node.asset] in assets]


def _unknown(kind: str, asked: list[str], known: Collection[str]) -> list[str]:
    return [f"the study has no {kind} `{name}`, only {', '.join(known)}" for name in asked if name not in known]


def _build(project: Project, scope: list[Node], yes: bool) -> Exception | None:
    """Returns the first failure. Dagster is imported only here, so that a run with nothing to do is quick."""
    from ctxq_assets.graph.command import as_a_run
    from ctxq_assets.graph.headway import Voice
    from ctxq_assets.graph.launch import Launch
    from ctxq_assets.graph.resources import compute_resource
    from ctxq_assets.graph.runner import Runner

    def work(runner: Runner) -> None:
        inputs = [node for node in scope if project.assets[node.asset].group == INPUTS_GROUP]
        failures = runner.build(inputs)
        try:
            if not any(isinstance(failure, InputError) for failure in failures):
                _weigh(Plan(project), scope, yes)
                failures += runner.build([node for node in scope if node not in inputs])
        except CtxqError as refusal:
            failures.append(refusal)
        failures += runner.finish()
        if failures:
            raise failures[0]
        runner.show_whole_study()

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    # The lock is held throughout, so that a second command waits and then finds the work done.
    with project.lock(), progress_display() as show:
        try:
            as_a_run(Launch(project, Run(compute_resource(), scope)), Voice(say, show), work)
        except Exception as error:
            return project.home.explained(error)
    return None


def _weigh(plan: Plan, scope: list[Node], yes: bool) -> None:
    """Refuses work that would fill the disk, and asks before it rents anything."""
    cost, gce = estimate(plan, scope), plan.study.gce
    check_disk(plan.project, cost)
    for line in describe_hardware(plan):
        say(line)
    if not (plan.study.remote and cost.gpu_hours):
        return
    say("\n".join(describe(plan.project, cost)))
    if gce and not (yes or (sys.stdin.isatty() and typer.confirm(f"Rent A100s in project {gce.project}?"))):
        raise CtxqError("nothing more was rented. To go ahead, answer yes or pass --yes")


def _views_are_current(project: Project) -> bool:
    results = last_results(project)
    return results is not None and not any(view.is_behind(results) for view in VIEWS)


def _print_findings(project: Project) -> None:
    say("\n".join(["", *ViewNotes.read(project.home).lines]))
    say(f"\nTables: {project.home.database}\nReport: {project.home.report}")
