"""`ctxq status`. It leaves the store as it found it."""

from collections import Counter
from collections.abc import Iterator

from ctxq_assets.assets.inputs.stored import grid_of, prompts_node
from ctxq_assets.assets.views import VIEWS
from ctxq_assets.assets.views.provenance import study_name
from ctxq_assets.assets.work.cost import Cost
from ctxq_assets.assets.work.estimate import estimate
from ctxq_assets.assets.work.readout import readout_remote
from ctxq_assets.commands.hardware import describe_hardware
from ctxq_assets.commands.terminal import say, size
from ctxq_assets.lineage.look_ahead import INPUTS_GROUP, with_inputs_read
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.plan import Plan
from ctxq_assets.lineage.project import Project
from ctxq_assets.lineage.recording import last_results
from ctxq_assets.lineage.states import State
from ctxq_assets.lineage.step import Step
from ctxq_assets.stats.design import outlook
from ctxq_assets.study.rounds import ROOT
from ctxq_assets.study.schema import Study
from ctxq_resources.compute.ledger import hours_used, open_jobs
from ctxq_resources.compute.rates import VLLM_SPEED_UP, rates_for

STYLES = {"current": "green", "failed": "red", "blocked": "red"}
MOST_CAUSES = 3


def status(project: Project) -> None:
    """Prints a summary of the study's state and of the work that is left, and then each partition's state."""
    plan, ahead = Plan(project), with_inputs_read(project)
    states = _states(plan, ahead)
    say(f"{study_name(project.path)}: {_in_a_line(states)}", "bold")
    for node, state in list(_causes(states).items())[:MOST_CAUSES]:
        say(f"  {node} ({state.status}): {state.reason}", STYLES.get(state.status, "yellow"))
    for genre in project.study.genres:
        if prompts_node(genre, ROOT) in ahead.current:
            grid = grid_of(Step(ahead, prompts_node(genre, ROOT)))
            battery = f"{len(grid.contexts)} contexts in {len(set(grid.families))} families"
            say(f"{genre}: {battery} x {len(grid.queries)} queries.")
            for sentence in outlook(len(set(grid.families)), len(set(grid.groups)), project.study.readout.permutations):
                say(f"  {sentence}")
    stored = size(sum(project.store.blobs().values()))
    say(f"The tables and report are {'current' if _views_show(plan) else 'behind'}. The store holds {stored}.")
    for line in (*describe_hardware(ahead), *describe(project, estimate(ahead, ahead.nodes))):
        say(line)
    say()
    _list_partitions(plan, states)


def describe(project: Project, cost: Cost) -> Iterator[str]:
    """Yields sentences on the work that is left, and on what it will cost."""
    if cost == Cost():
        yield "No cells are left to generate, capture or fit."
    else:
        yield f"To generate: {cost.generated_cells:,} cells, up to {cost.generated_tokens:,} tokens."
        yield f"To capture: {cost.captured_cells:,} prompts, up to {cost.captured_tokens:,} tokens."
        yield f"To fit: {cost.fitted_layers:,} layers, and nulls for {cost.drawn_layers:,}, over all rounds and genres."
        yield f"To store: about {size(cost.stored_bytes)}."
    if cost.downloaded_bytes:
        yield f"To download from the bucket, for the read-out on this machine: up to {size(cost.downloaded_bytes)}."
    if cost.gpu_hours:
        yield from _time(project.study, cost.gpu_hours)
    if remote := project.study.remote:
        yield f"Of the cap of {remote.max_gpu_hours:g} GPU hours, {hours_used(project.store):.2f} are used."
        for job in open_jobs(project.store):
            yield f"Job {job} may still be running. `ctxq run` re-attaches to it, and Ctrl-C then cancels it."


def _time(study: Study, hours: float) -> Iterator[str]:
    """Yields how long the heavy work will take, and on what that figure rests."""
    rates, remote = rates_for(study.remote), study.remote
    amount = _duration(hours)
    if rates.is_gpu:
        amount = f"about {hours:.2f} GPU hours"
        if remote:
            amount += f", or {_duration(hours / remote.most_shares)} with all {remote.gpus} at work"
        elif rates.measured_on:
            amount += f", or {_duration(hours)}"
    if gce := study.gce:
        machines = f"up to {gce.gpus} {gce.provisioning} VMs"
        amount += f", and {gce.start_up_hours * 60:.0f} minutes for each of {machines} to start"
    left_out = "" if readout_remote(study) else " The read-out is not counted."
    yield f"On {rates.device}: {amount}, if every answer runs to the cap.{left_out}"
    source = "are assumed, not measured; `ctxq doctor` measures a machine's"
    if rates.measured_on:
        source = f"were measured by `ctxq doctor` on {rates.measured_on}"
    figures = f"{rates.capture_tflops:.3g} TFLOP/s in capture and {rates.decode_tflops:.3g} in decoding"
    yield f"Its rates, {figures}, {source}. vLLM is taken to decode {VLLM_SPEED_UP} times as fast."


def _duration(hours: float) -> str:
    if hours >= 1.5:
        return f"{hours:.1f} hours"
    return f"{hours * 60:.0f} minutes" if hours * 60 >= 1.5 else "a minute or less"


def _states(plan: Plan, ahead: Plan) -> dict[Node, State]:
    """Returns each partition's state. Past the inputs, it is the state once those have been read again."""
    states = {}
    for node in plan.nodes:
        is_input = plan.project.assets[node.asset].group == INPUTS_GROUP
        states[node] = plan.state(node) if is_input else ahead.state(node)
    return states


def _in_a_line(states: dict[Node, State]) -> str:
    counts = Counter(state.status for state in states.values())
    if set(counts) == {"current"}:
        return f"all {len(states)} partitions are current."
    listed = ", ".join(f"{count} {status}" for status, count in counts.most_common())
    return f"{len(states)} partitions: {listed}. `ctxq run` builds what is not current."


def _causes(states: dict[Node, State]) -> dict[Node, State]:
    """Returns the partitions that have failed or, if none has, the first that has gone stale or been interrupted."""
    if failed := {node: state for node, state in states.items() if state.status == "failed"}:
        return failed
    behind = [(node, state) for node, state in states.items() if state.status not in ("current", "missing")]
    return dict(behind[:1])


def _list_partitions(plan: Plan, states: dict[Node, State]) -> None:
    width = max(len(str(node)) for node in states)
    for node, state in states.items():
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
