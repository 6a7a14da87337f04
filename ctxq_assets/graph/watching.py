"""The sensor that keeps the UI true to the store, whatever is edited, undone or killed."""

from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg
from pydantic import BaseModel

from ctxq_assets.graph.assets import reporting_errors, runner_within
from ctxq_assets.graph.edges import STUDY
from ctxq_assets.graph.launch import Launch
from ctxq_assets.graph.pages import STATE, state_in_words, study_page
from ctxq_assets.graph.presence import close_dead_runs
from ctxq_assets.graph.resources import StudyResource
from ctxq_assets.graph.schedule import views_are_due, work_under_way
from ctxq_assets.graph.shown import History, Shown, any_misshown, first_version, observe_slice
from ctxq_assets.lineage.look_ahead import INPUTS_GROUP, with_inputs_read
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.plan import Plan
from ctxq_assets.lineage.records import Status
from ctxq_assets.lineage.run import Run
from ctxq_assets.lineage.states import State
from ctxq_resources.compute.protocol import ThisMachine
from ctxq_resources.errors import CtxqError
from ctxq_resources.store.hashing import digest

WATCH_SECONDS = 10


class Outlook(BaseModel):
    """The sensor's cursor. It saves reading the study's files again while nothing changes."""

    key: str = ""
    behind: dict[str, tuple[Status, str]] = {}  # by node: its status and the reason
    seen: str = ""  # a hash of all that the last tick acted on


@dg.op
def show_current(context: dg.OpExecutionContext, study: StudyResource, presence: dg.ResourceParam[None]) -> None:
    with reporting_errors(context):
        project = study.project()
        runner = runner_within(context, Launch(project, Run(ThisMachine(), scope=[], retries_before=0)))
        with project.lock():
            plan = Plan(project)
            for node in plan.current:
                runner.show(plan, node)
            runner.show_whole_study()
            if failures := runner.finish():
                raise failures[0]


@dg.job(description="Shows the revisions that the store holds for current, as after an undone edit. It builds nothing.")
def show_current_revisions() -> None:
    show_current()


@dg.sensor(
    job=show_current_revisions, minimum_interval_seconds=WATCH_SECONDS, default_status=dg.DefaultSensorStatus.RUNNING
)
def watch_study(context: dg.SensorEvaluationContext, study: StudyResource) -> dg.SensorResult:
    """Marks what an edit has made stale, shows what an undone edit has made current, and closes dead runs."""
    instance = context.instance
    close_dead_runs(instance)
    try:
        plan = Plan(study.project())
    except CtxqError as error:
        page = {STATE: f"it cannot be read: {error}"}
        return dg.SensorResult(asset_events=_about_the_study(Shown(instance, Node(STUDY)), page, behind=True))
    last = Outlook.model_validate_json(context.cursor or "{}")
    busy = work_under_way(instance) or plan.project.home.busy
    # Reading what Dagster shows takes a few queries a partition, so it waits until there is news.
    news = None if busy else (instance.event_log_storage.get_maximum_record_id(), views_are_due(plan))
    seen = digest(_key(plan), plan.study.model_dump(), news)
    if seen == last.seen:
        return dg.SensorResult(skip_reason="Nothing has changed.")
    # What is shown is read before the store is, so that a partition built in between is not taken for stale.
    shown = History(instance)
    positions = [shown[node].position for node in (*plan.nodes, Node(STUDY))]
    plan = Plan(plan.project)
    outlook = _outlook(plan, last).model_copy(update={"seen": seen})
    behind = {Node.named(name): State(status, reason) for name, (status, reason) in outlook.behind.items()}
    events: list[dg.AssetObservation] = []
    for node in plan.nodes:
        if node not in behind:
            events += first_version(node, shown[node])
        elif not (busy and shown[node].is_flagged):  # a run changes the reasons faster than they could be shown
            events += _about_a_partition(node, shown[node], behind[node])
    events += _about_the_study(shown[Node(STUDY)], study_page(behind), bool(behind), again=bool(events))
    requests = []
    if not busy and (any_misshown(shown, plan) or (not behind and views_are_due(plan))):
        # A request that has been made once is not made again, so one that fails does not loop.
        states = [(one.slice_version, one.state) for one in shown.values()]
        requests.append(dg.RunRequest(run_key=digest(outlook.key, plan.study.model_dump(), positions, states)))
    return dg.SensorResult(run_requests=requests, asset_events=events, cursor=outlook.model_dump_json())


def _key(plan: Plan) -> str:
    return digest([(plan.aim(node), state_in_words(plan.state(node))) for node in plan.nodes])


def _outlook(plan: Plan, last: Outlook) -> Outlook:
    key = _key(plan)
    if key == last.key:
        return last
    states = {node: plan.state(node) for node in plan.nodes}
    later = [node for node in plan.nodes if plan.project.assets[node.asset].group != INPUTS_GROUP]
    # Only stale inputs are worth reading here. A new study's may need downloads, and have nothing to spare.
    if any(state.status == "stale" for node, state in states.items() if node not in later):
        try:
            ahead = with_inputs_read(plan.project)
            states |= {node: ahead.state(node) for node in later}
        except CtxqError as error:
            states |= {node: State("blocked", str(error)) for node in later}
    behind = {str(node): (state.status, state.reason) for node, state in states.items() if state.status != "current"}
    return Outlook(key=key, behind=behind)


def _about_a_partition(node: Node, shown: Shown, state: State) -> Iterator[dg.AssetObservation]:
    page = {STATE: state_in_words(state)}
    if state.status == "running":
        return
    if shown.state != page[STATE] and (shown.materialized or state.status != "missing"):
        yield dg.AssetObservation(node.asset, partition=node.partition or None, metadata=page)
    if not shown.is_flagged:
        yield observe_slice(node, shown.unseen_version)


def _about_the_study(
    shown: Shown, page: Mapping[str, Any], behind: bool, again: bool = False
) -> list[dg.AssetObservation]:
    """The page of `study_file` shows its latest observation, so this one is made `again` after any other."""
    version = shown.slice_version if shown.slice_version and not behind else shown.unseen_version
    if again or (version, page[STATE]) != (shown.slice_version, shown.slice_state):
        return [observe_slice(Node(STUDY), version, page)]
    return []
