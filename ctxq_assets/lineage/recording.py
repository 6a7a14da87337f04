"""Keep a study's record, and with it the last results, in step with what its runs do."""

from ctxq_assets.lineage.identity import recorded_path, write_label
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.pins import store_pins
from ctxq_assets.lineage.plan import Plan
from ctxq_assets.lineage.project import Project
from ctxq_assets.lineage.records import LastBuilt, RecordedState, Snapshot, StudyRecord, read_study, write_study
from ctxq_assets.lineage.setups import hiding_as
from ctxq_assets.lineage.states import LastResults
from ctxq_resources.errors import InputError


def last_results(project: Project) -> LastResults | None:
    snapshot = read_study(project.store, project.study_id).snapshot
    return LastResults(project, snapshot) if snapshot else None


def record_start(plan: Plan) -> None:
    """Notes that work has begun, so that another study's `ctxq gc` spares its shards. The caller holds the lock."""
    _write(plan, plan.record.model_copy(update={"unfinished": True}))


def record_results(plan: Plan, supersede: bool = False) -> None:
    """Makes what is current the study's last results. The caller holds the lock.

    If that would lose any result, the last ones stay and are marked as out of date, unless `supersede` says that
    something new was built or a gate failed.
    """
    record = _updated(plan, supersede)
    _write(plan, record)
    # A study with nothing to show does not take the home from one that has.
    if record.revisions or not plan.project.home.last_run.exists():
        plan.project.mark_as_last_run()


def is_recorded(plan: Plan) -> bool:
    """Says whether `record_results` would change nothing."""
    return plan.project.is_last_run and _updated(plan, supersede=False).model_dump() == plan.record.model_dump()


def record_later_edits(project: Project) -> None:
    """Marks the results as out of date if the study was edited after it was opened. The caller holds the lock."""
    try:
        live = project.reopened()
        if live.store.backend.address == project.store.backend.address:
            record_results(Plan(live))
    except InputError as error:
        record = read_study(project.store, project.study_id)
        if record.snapshot:
            record.snapshot.out_of_date = f"the study file has changed, and cannot be read: {error.problems[0]}"
            write_study(project.store, project.study_id, record)


def _updated(plan: Plan, supersede: bool) -> StudyRecord:
    latest = {name: built for name, built in plan.record.latest.items() if Node.named(name) in plan.nodes}
    for node, manifest in plan.current.items():
        sources = plan.project.assets[node.asset].sources(node, plan.project)
        latest[str(node)] = LastBuilt(revision=manifest.revision, sources=sources)
    earlier, unfinished = plan.record.snapshot, bool(plan.behind)
    lost = [Node.named(name) for name in earlier.revisions if Node.named(name) not in plan.current] if earlier else []
    if earlier and lost and unfinished and not supersede:
        reason = f"{lost[0]} is {plan.state(lost[0]).status}: {plan.state(lost[0]).reason}"
        snapshot = earlier.model_copy(update={"out_of_date": reason, "study": hiding_as(earlier.study, plan.study)})
    else:
        snapshot = _snapshot(plan)
    path = recorded_path(plan.project.path, plan.project.home.folder)
    return plan.record.model_copy(
        update={"path": path, "snapshot": snapshot, "latest": latest, "unfinished": unfinished}
    )


def _snapshot(plan: Plan) -> Snapshot:
    states = {}
    for node in plan.nodes:
        state = plan.state(node)
        if state.manifest:
            states[str(node)] = RecordedState(status="current", revision=state.manifest.revision)
        else:
            states[str(node)] = RecordedState(status=state.status, reason=state.reason, gates=list(state.gates))
    return Snapshot(study=plan.study, pins=dict(plan.pins), states=states)


def _write(plan: Plan, record: StudyRecord) -> None:
    project = plan.project
    store_pins(project, dict(plan.pins))
    record.path = recorded_path(project.path, project.home.folder)
    record.labelled = write_label(project.path, project.study_id)
    write_study(project.store, project.study_id, record)
