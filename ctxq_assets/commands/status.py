"""`ctxq status`. It leaves the store as it found it."""

from collections.abc import Iterator

from ctxq_assets.commands.terminal import say, size
from ctxq_assets.pipeline.build import INTERRUPTED
from ctxq_assets.pipeline.cost import ASSUMPTIONS, Cost, estimate
from ctxq_assets.pipeline.plan import Plan
from ctxq_assets.pipeline.project import Project
from ctxq_assets.pipeline.step import Step
from ctxq_assets.pipeline.wiring import INPUT_ASSETS
from ctxq_assets.report.views import behind
from ctxq_assets.stages import inputs
from ctxq_resources.compute.ledger import START_UP_HOURS, hours_used, open_jobs

STYLES = {"current": "green", "failed": "red", "blocked": "red"}


def status(project: Project) -> None:
    plan, busy = Plan(project), project.busy
    ahead = _with_inputs_built(project)
    width = max(len(str(node)) for node in plan.nodes)
    for node in plan.nodes:
        state = (plan if node.asset in INPUT_ASSETS else ahead).state(node)
        word, detail = ("running", "") if busy and state.reason == INTERRUPTED else (state.status, state.reason)
        pinned = f" (pinned by `{holder}`)" if (holder := plan.views[node.round].pinned_round) else ""
        say(
            f"{node!s:{width}}  {word:7}  {state.manifest.revision if state.manifest else detail}{pinned}",
            STYLES.get(word, "yellow"),
        )
    say()
    for node in (node for node in ahead.nodes if node.asset == "prompts" and ahead.state(node).manifest):
        grid = Step(ahead, node).grid
        battery = f"{len(grid.contexts)} contexts in {len(set(grid.families))} families"
        say(f"{node.genre}: {battery} x {len(grid.queries)} queries.")
    stored = size(sum(project.store.blobs().values()))
    say(f"The tables and report are {'behind' if behind(plan) else 'current'}. The store holds {stored}.")
    for line in describe(project, estimate(ahead, ahead.nodes)):
        say(line)


def _with_inputs_built(project: Project) -> Plan:
    """Whether an edit reaches the later stages shows only once the prompts are made, so they are made in memory."""
    trial = project.on_trial()
    plan = Plan(trial)
    for node in [node for node in plan.nodes if node.asset in INPUT_ASSETS]:
        if (state := plan.state(node)).recipe and not state.manifest:
            trial.revisions.publish(state.recipe, inputs.build(Step(plan, node)))
            plan = Plan(trial)
    return plan


def describe(project: Project, cost: Cost) -> Iterator[str]:
    gce = project.study.gce
    if cost == Cost():
        yield "No cells are left to generate, capture or fit."
    else:
        yield f"To generate: {cost.generated_cells:,} cells, up to {cost.generated_tokens:,} tokens."
        yield f"To capture: {cost.captured_cells:,} prompts, up to {cost.captured_tokens:,} tokens."
        yield f"To fit: {cost.fitted_layers:,} layers, and nulls for {cost.drawn_layers:,}, over all rounds and genres."
        yield f"To store: about {size(cost.stored_bytes)}."
    if cost.gpu_hours:
        start_up = (
            f", and {START_UP_HOURS * 60:.0f} minutes for each of up to {gce.gpus} {gce.provisioning} VMs to start"
            if gce
            else ""
        )
        yield f"On an A100: about {cost.gpu_hours:.2f} GPU hours{start_up}. Assumed: {ASSUMPTIONS}."
    if gce:
        yield f"Of the cap of {gce.max_gpu_hours:g} GPU hours, {hours_used(project.store):.2f} are used."
        for job in open_jobs(project.store):
            yield f"Job {job} may still be running. `ctxq run` re-attaches to it, and Ctrl-C then cancels it."
