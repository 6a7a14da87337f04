"""Have the model do what a partition lacks, and with it whatever else is cheapest to do at the same time."""

from dataclasses import replace
from pathlib import Path

from ctxq_assets.pipeline.cost import Cost, check_disk
from ctxq_assets.pipeline.orders import as_arguments, import_sample, imports_of, model_order
from ctxq_assets.pipeline.step import RunOptions, Step
from ctxq_assets.pipeline.wiring import FEATURE_ASSETS, MODEL_ASSETS
from ctxq_assets.study.rounds import ROOT
from ctxq_assets.tasks.grid import target_read
from ctxq_assets.tasks.model_order import Backlog, ModelOrder
from ctxq_resources.compute.task import Task
from ctxq_resources.errors import CtxqError
from ctxq_resources.model.shipping import ship_model

CELLS_WORTH_A_VM = 64


def complete(step: Step, options: RunOptions) -> ModelOrder:
    """Returns the partition's order, once the store holds all of it."""
    project, store, gce = step.project, step.store, step.project.study.gce
    options.compute.reattach(store, gce)
    order = model_order(step)
    own = Backlog(store, [order])
    results_missing = own.prompts() or _beyond_gates(step, own)
    if not (results_missing or own.reads() or own.unprobed() or (not gce and (own.prompts(True) or own.reads(True)))):
        return order
    if not results_missing and gce:  # a gate alone never rents a GPU
        orders, others, gce = [replace(order, again=[])], list[Step](), None
    else:
        others = _companions(step, options)
        orders = [order, *map(model_order, others)]
    cost = Cost().add_model_work(Backlog(store, orders))
    check_disk(step.plan, cost)
    model = step.grid.model
    location: str | None = project.model_location(model)
    if gce and model.hashes:
        ship_model(store, model, Path(str(location)))
        location = None
    arguments = {
        "orders": as_arguments(orders),
        "location": location,
        "device_map": project.study.model.device_map,
    }
    shares = max(1, min(len(step.grid.contexts), cost.captured_cells // CELLS_WORTH_A_VM))
    with step.sharing_a_job(others if gce else []):
        options.compute.run(store, gce, Task("ctxq_assets.tasks.model_task", arguments, shares, cost.gpu_hours))
    if own.prompts() or own.reads():
        raise CtxqError(f"the model's task ended without finishing {step.node}. Run again to resume it")
    return order


def _beyond_gates(step: Step, backlog: Backlog) -> bool:
    """Whether any read is missing other than those that only check an import."""
    imports = imports_of(step)
    sample = import_sample(imports, step.view.study.seed)
    checks = {target_read(step.grid.by_key[key], imports.answers[key]) for key in sample}
    return any(read not in checks for read in backlog.reads())


def _companions(step: Step, options: RunOptions) -> list[Step]:
    """A VM, or vLLM, is slow to start, so it takes all of the run's work. Any capture takes every round's reads."""
    pending = (Step(step.plan, node) for node in step.plan.nodes if node.asset in MODEL_ASSETS and node != step.node)
    others = [
        other
        for other in pending
        if step.plan.state(other.node).pending
        and other.find("prompts", ROOT)
        and other.prompts.info["model"] == step.prompts.info["model"]
    ]
    batched = step.project.study.gce or (step.grid.model.engine == "vllm" and step.node.asset == "completions")
    chosen = [other for other in others if batched and options.reaches(other.node)]
    captured = {other.prompts.revision for other in (step, *chosen) if other.node.asset != "completions"}
    chosen += [
        o for o in others if o.node.asset in FEATURE_ASSETS and o.prompts.revision in captured and o not in chosen
    ]
    for other in chosen:
        other.check_limits()
    return chosen
