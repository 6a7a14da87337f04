"""Fits and nulls. Rounds on the same targets are computed together, and each publishes its own."""

from dataclasses import asdict, replace

from ctxq_assets.pipeline.cost import Cost, check_disk
from ctxq_assets.pipeline.orders import as_arguments, readout_order, with_draws
from ctxq_assets.pipeline.step import RunOptions, Step
from ctxq_assets.pipeline.wiring import READOUT_ASSETS, Node
from ctxq_assets.tasks.readout_order import ReadoutOrder
from ctxq_resources.compute.task import Task
from ctxq_resources.errors import CtxqError
from ctxq_resources.gates import Gate
from ctxq_resources.store.revisions import Output


def build(step: Step, options: RunOptions) -> Output:
    store, order = step.store, _order(step)
    gce = step.project.study.gce if step.project.study.gce and step.project.study.gce.readout else None
    options.compute.reattach(store, gce)
    if order.unfitted(store) or order.undrawn(store):
        cost, others = Cost(), _companions(step, options, rented=bool(gce))
        for one in (step, *others):
            cost.add_readout(one)
        check_disk(step.plan, cost)
        orders = as_arguments([order, *map(_order, others)])
        task = Task("ctxq_assets.tasks.readout_task", {"orders": orders}, len(order.layers), cost.gpu_hours)
        with step.sharing_a_job(others if gce else []):
            options.compute.run(store, gce, task)
    if order.unfitted(store) or order.undrawn(store):
        raise CtxqError(f"the read-out's task ended without finishing {step.node}. Run again to resume it")
    shards = (order.nulls if order.draws else order.fits)(store).whole()
    files = {f"{role} {layer}": file for layer in order.layers for role, file in shards[str(layer)]["files"].items()}
    if order.draws:
        return Output(files, {"draws": order.draws})
    files |= {"order": store.put_json(asdict(order)), **order.rules(store).get(str(order.headline))["files"]}
    info = {"layers": len(order.layers), "headline_layer": order.headline, "arms": len(order.arms)}
    return Output(files, info, [Gate(**shards[str(order.headline)]["gate"])])


def _order(step: Step) -> ReadoutOrder:
    order = readout_order(step)
    return with_draws(order, step.plan, step.node) if step.node.asset == "nulls" else order


def _companions(step: Step, options: RunOptions, rented: bool) -> list[Step]:
    """Here, this genre's other rounds. On a VM, everything of the run's whose packs are ready."""
    plan, node = step.plan, step.node

    def joins(other: Node) -> bool:
        alike = rented or (other.asset, other.genre) == (node.asset, node.genre)
        ready = other.asset in READOUT_ASSETS and alike and plan.state(replace(other, asset="fits")).recipe
        return bool(ready) and other != node and plan.state(other).pending and options.reaches(other)

    others = [Step(plan, other) for other in plan.nodes if joins(other)]
    return [
        other
        for other in others
        if any(not other.grid.left_out.keys() & a.parts for a in other.view.round.arms.values())
    ]
