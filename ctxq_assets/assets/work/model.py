"""Have the model do what a partition lacks, and with it whatever else is cheapest to do at the same time."""

from abc import abstractmethod
from collections.abc import Sequence

from ctxq_assets.assets.inputs.limits import check_limits
from ctxq_assets.assets.inputs.model_files import device_map_of, model_location, repositories_of
from ctxq_assets.assets.inputs.stored import grid_of, prompt_facts, prompts_node, prompts_of
from ctxq_assets.assets.work.cost import Cost, check_disk, model_cost
from ctxq_assets.lineage.asset import Asset
from ctxq_assets.lineage.build import share_job
from ctxq_assets.lineage.run import Run
from ctxq_assets.lineage.step import Step
from ctxq_assets.study.rounds import Round
from ctxq_assets.study.schema import Study
from ctxq_assets.study.specs import PartRead
from ctxq_assets.tasks.backlog import Backlog
from ctxq_assets.tasks.entry_points import ModelTask
from ctxq_assets.tasks.model_order import GenerationSpec, ModelOrder, ModelVersions
from ctxq_resources.compute.protocol import Compute, Local
from ctxq_resources.errors import CtxqError
from ctxq_resources.model.reads import Read
from ctxq_resources.model.shipping import ship_model

CELLS_WORTH_A_VM = 64
IN_PROMPT = ("ctx", "qry_mix", "full")  # the other parts present the query without its context


class ModelAsset(Asset):
    group = "model"
    uses_gpu = True
    rides_along = False  # whether any capture of its prompts takes its reads too, since they cost nothing more

    @abstractmethod
    def order(self, step: Step) -> ModelOrder:
        """Says what the model is to do for a partition. It needs only the partition's prompts to be current."""

    def reader(self, step: Step) -> Step:
        """Returns a step of the round whose model and prompts do a partition's work. By default that is its own."""
        return step

    def reads_for_gates(self, step: Step) -> set[Read]:
        """Returns the order's reads that serve a gate and no result."""
        return set()


class CaptureAsset(ModelAsset):
    """One pass over a prompt and its answer gives the target and every round's features."""

    version = 1  # the packs share their shards, and so their version
    stage = "packs"


def blank_order(step: Step) -> ModelOrder:
    """Returns an order for this partition that asks for nothing yet."""
    versions = ModelVersions(generation=step.project.assets["completions"].version, capture=CaptureAsset.version)
    grid, keeps_base = prompts_of(_reader(step)).files["grid"], bool(step.project.study.compare)
    return ModelOrder(owner=str(step.node), versions=versions, grid=grid, keeps_base=keeps_base)


def generation_of(study: Study, round_: Round) -> GenerationSpec:
    return GenerationSpec.of(round_.generation, study.seed)


def order_of(step: Step) -> ModelOrder:
    assert isinstance(step.asset, ModelAsset)
    return step.asset.order(step)


def parts_in_prompts(step: Step) -> list[PartRead]:
    """Lists the parts that any round reads from this step's very prompts, with the context in sight."""
    prompts, parts = prompts_of(step), dict[str, PartRead]()
    for other in step.others():
        rides_along = isinstance(other.asset, ModelAsset) and other.asset.rides_along
        if rides_along and other.find(prompts_node(other.node.genre, other.node.round)) == prompts:
            parts |= {wanted.group: wanted for wanted in order_of(other).parts if wanted.part in IN_PROMPT}
    return list(parts.values())


def _reader(step: Step) -> Step:
    assert isinstance(step.asset, ModelAsset)
    return step.asset.reader(step)


def complete(asset: ModelAsset, step: Step, run: Run) -> ModelOrder:
    """Returns the partition's order, once the store holds all of it."""
    check_limits(step)
    compute = run.machines.compute(step.store, step.project.study.remote)
    compute.reattach()
    order = asset.order(step)
    own = Backlog(step.store, [order])
    uncaptured = own.uncaptured()
    lacks_results = bool(own.unanswered() or set(uncaptured) - asset.reads_for_gates(step))
    lacks_gates = bool(uncaptured or own.untried_masks())
    if compute.rented and not lacks_results:
        if lacks_gates:  # a gate alone never rents a VM; but a cluster's login node is no place for a model
            place = compute if compute.shares_files else Local(step.store)
            _run_task(step, [order.model_copy(update={"again": []})], place)
    elif lacks_results or lacks_gates or own.unanswered(again=True) or own.uncaptured(again=True):

        def job(steps: Sequence[Step]) -> None:
            _run_task(step, [order, *map(order_of, steps[1:])], compute)

        share_job(step, _companions(step, run, compute.rented), job, compute.rented)
    if own.unanswered() or own.uncaptured():
        raise CtxqError(f"the model's task ended without finishing {step.node}. Run again to resume it")
    return order


def cost_of(steps: Sequence[Step]) -> Cost:
    """Prices the work that these steps lack. Compared models, and pinned rounds, have other models than the rest."""
    by_model: dict[str, list[ModelOrder]] = {}
    for step in steps:
        by_model.setdefault(prompt_facts(_reader(step)).model, []).append(order_of(step))
    return sum((model_cost(steps[0].project, orders) for orders in by_model.values()), Cost())


def _run_task(step: Step, orders: list[ModelOrder], compute: Compute) -> None:
    project, grid = step.project, grid_of(_reader(step))
    cost = model_cost(project, orders)
    check_disk(project, cost)
    location = model_location(project, grid.model)
    shipped = not compute.shares_files
    if shipped:
        ship_model(step.store, grid.model, location)
    task = ModelTask(
        orders=orders,
        location=None if shipped else location,
        device_map=device_map_of(_reader(step)),
        most_shares=max(1, min(len(grid.contexts), cost.captured_cells // CELLS_WORTH_A_VM)),
        gpu_hours=cost.gpu_hours,
        repositories=repositories_of(grid.model),
        uses_vllm=grid.model.engine == "vllm",
    )
    compute.run(task)


def _may_be_built(step: Step, run: Run) -> bool:
    """Says whether the run may try a step, now or once it has retried the failures that block it."""
    if step.state.status != "blocked":
        return run.may_try(step.state)
    inputs = [Step(step.states, node) for node in step.asset.inputs(step.node, step.study, step.round)]
    blockers = [one for one in inputs if one.state.status in ("failed", "blocked")]
    return bool(blockers) and all(one.node in run.scope and _may_be_built(one, run) for one in blockers)


def _companions(step: Step, run: Run, rented: bool) -> list[Step]:
    """Lists the other steps whose work this one's job takes on."""
    model, prompts = prompt_facts(_reader(step)).model, prompts_of(_reader(step))
    candidates = [
        other
        for other in step.others()
        if isinstance(other.asset, ModelAsset)
        and _may_be_built(other, run)
        and other.find(prompts_node(other.node.genre, other.node.round))
        and prompt_facts(_reader(other)).model == model
    ]
    asked_for = [other for other in candidates if other.node in run.scope]
    if rented or (grid_of(step).model.engine == "vllm" and not isinstance(step.asset, CaptureAsset)):
        chosen = asked_for  # a VM, or vLLM, is slow to start
    elif isinstance(step.asset, CaptureAsset):
        chosen = [other for other in asked_for if prompts_of(_reader(other)) == prompts]  # a prompt is passed once
    else:
        chosen = []
    captured = {prompts_of(_reader(one)).revision for one in (step, *chosen) if isinstance(one.asset, CaptureAsset)}
    for other in candidates:
        rides_along = isinstance(other.asset, ModelAsset) and other.asset.rides_along
        if rides_along and prompts_of(other).revision in captured and other not in chosen:
            chosen.append(other)
    for other in chosen:
        check_limits(other)
    return chosen
