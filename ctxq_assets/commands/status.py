"""`ctxq status`. It leaves the store as it found it."""

from collections.abc import Iterator

from ctxq_assets.assets.inputs.stored import grid_of, prompts_node
from ctxq_assets.assets.views import VIEWS
from ctxq_assets.assets.work.cost import ASSUMPTIONS, Cost
from ctxq_assets.assets.work.estimate import estimate
from ctxq_assets.commands.terminal import say, size
from ctxq_assets.lineage.look_ahead import INPUTS_GROUP, with_inputs_read
from ctxq_assets.lineage.plan import Plan
from ctxq_assets.lineage.project import Project
from ctxq_assets.lineage.recording import last_results
from ctxq_assets.lineage.step import Step
from ctxq_assets.stats.design import outlook
from ctxq_resources.compute.ledger import START_UP_HOURS, hours_used, open_jobs

STYLES = {"current": "green", "failed": "red", "blocked": "red"}


def status(project: Project) -> None:
    plan, ahead = Plan(project), with_inputs_read(project)
    _list_partitions(plan, ahead)
    say()
    for genre in project.study.genres:
        if prompts_node(genre) in ahead.current:
            grid = grid_of(Step(ahead, prompts_node(genre)))
            battery = f"{len(grid.contexts)} contexts in {len(set(grid.families))} families"
            say(f"{genre}: {battery} x {len(grid.queries)} queries.")
            for sentence in outlook(len(set(grid.families)), len(set(grid.groups)), project.study.readout.permutations):
                say(f"  {sentence}")
    stored = size(sum(project.store.blobs().values()))
    say(f"The tables and report are {'current' if _views_show(plan) else 'behind'}. The store holds {stored}.")
    for line in describe(project, estimate(ahead, ahead.nodes)):
        say(line)


def describe(project: Project, cost: Cost) -> Iterator[str]:
    """Yields sentences on the work that is left, and on what it will cost."""
    gce = project.study.gce
    if cost == Cost():
        yield "No cells are left to generate, capture or fit."
    else:
        yield f"To generate: {cost.generated_cells:,} cells, up to {cost.generated_tokens:,} tokens."
        yield f"To capture: {cost.captured_cells:,} prompts, up to {cost.captured_tokens:,} tokens."
        yield f"To fit: {cost.fitted_layers:,} layers, and nulls for {cost.drawn_layers:,}, over all rounds and genres."
        yield f"To store: about {size(cost.stored_bytes)}."
    if cost.gpu_hours:
        hours = f"about {cost.gpu_hours:.2f} GPU hours"
        if gce:
            machines = f"up to {gce.gpus} {gce.provisioning} VMs"
            hours += f", and {START_UP_HOURS * 60:.0f} minutes for each of {machines} to start"
        yield f"On an A100: {hours}. Assumed: {ASSUMPTIONS}."
    if gce:
        yield f"Of the cap of {gce.max_gpu_hours:g} GPU hours, {hours_used(project.store):.2f} are used."
        for job in open_jobs(project.store):
            yield f"Job {job} may still be running. `ctxq run` re-attaches to it, and Ctrl-C then cancels it."


def _list_partitions(plan: Plan, ahead: Plan) -> None:
    width = max(len(str(node)) for node in plan.nodes)
    for node in plan.nodes:
        is_input = plan.project.assets[node.asset].group == INPUTS_GROUP
        state = plan.state(node) if is_input else ahead.state(node)
        detail = state.manifest.revision if state.manifest else state.reason
        if holder := plan.setups[node.round].pinned_by:
            detail += f" (pinned by `{holder}`)"
        say(f"{node!s:{width}}  {state.status:7}  {detail}", STYLES.get(state.status, "yellow"))


def _views_show(plan: Plan) -> bool:
    """Says whether the tables and the report show just what is current."""
    results = last_results(plan.project)
    if results is None or results.current != plan.current:
        return False
    return not any(view.is_behind(results) for view in VIEWS)
