"""Have the read-out do what a partition lacks. Rounds on the same targets are fitted and drawn together."""

from abc import abstractmethod
from collections.abc import Sequence

from ctxq_assets.analysis.fitted import layer_role
from ctxq_assets.assets.inputs.limits import check_limits
from ctxq_assets.assets.inputs.stored import layers_of, prompt_facts
from ctxq_assets.assets.work.cost import Cost, check_disk
from ctxq_assets.lineage.asset import Asset
from ctxq_assets.lineage.build import share_job
from ctxq_assets.lineage.run import Run
from ctxq_assets.lineage.step import Step
from ctxq_assets.study.schema import Study
from ctxq_assets.tasks.entry_points import ReadoutTask
from ctxq_assets.tasks.readout_order import ReadoutOrder
from ctxq_resources.compute.settings import Remote
from ctxq_resources.errors import CtxqError
from ctxq_resources.store.shards import Shelf

GPU_HOURS_A_CELL = 1.5e-7  # for the fits, or the nulls, of one layer of one round


class ReadoutAsset(Asset):
    group = "readout"
    uses_gpu = True

    @abstractmethod
    def order(self, step: Step) -> ReadoutOrder:
        """Says what the read-out is to do for a partition, and refuses if its packs do not allow that yet."""

    @abstractmethod
    def cost(self, step: Step) -> Cost:
        """Prices a partition as if none of its layers were done."""


def layer_count(step: Step) -> int:
    return len(layers_of(step)[0])


def gpu_hours(step: Step) -> float:
    if readout_remote(step.project.study) is None:
        return 0
    return layer_count(step) * prompt_facts(step).cells * GPU_HOURS_A_CELL


def readout_remote(study: Study) -> Remote | None:
    """Returns the settings of the other machines that run the read-out, or None if this one does."""
    return study.remote if study.remote and study.remote.readout else None


def complete(asset: ReadoutAsset, step: Step, run: Run) -> ReadoutOrder:
    """Returns the partition's order, once the store holds all of it."""
    check_limits(step)
    store, order = step.store, asset.order(step)
    compute = run.machines.compute(store, readout_remote(step.project.study))
    compute.reattach()
    if order.unfitted(store) or order.undrawn(store):
        # One job downloads each layer once, for all the genres that read it.
        companions = _companions(step, run, everything=compute.rented or store.backend.is_remote)
        orders = {step: order} | companions

        def job(steps: Sequence[Step]) -> None:
            cost = sum((one.asset.cost(one) for one in steps if isinstance(one.asset, ReadoutAsset)), Cost())
            check_disk(step.project, cost)
            listed = [orders[one] for one in steps]
            compute.run(ReadoutTask(orders=listed, most_shares=len(order.layers), gpu_hours=cost.gpu_hours))

        share_job(step, list(companions), job, compute.rented)
    if order.unfitted(store) or order.undrawn(store):
        raise CtxqError(f"the read-out's task ended without finishing {step.node}. Run again to resume it")
    return order


def files_by_layer(shelf: Shelf, layers: Sequence[int]) -> dict[str, str]:
    shards = shelf.whole()
    return {layer_role(kind, layer): file for layer in layers for kind, file in shards[str(layer)]["files"].items()}


def _companions(step: Step, run: Run, everything: bool) -> dict[Step, ReadoutOrder]:
    """Returns this genre's other fits and nulls, or `everything` of the run's whose packs are ready."""
    orders = {}
    for other in step.others():
        alike = other.node.genre == step.node.genre
        wanted = (alike or everything) and other.node in run.scope and run.may_try(other.state)
        if wanted and isinstance(other.asset, ReadoutAsset):
            try:
                orders[other] = other.asset.order(other)
            except CtxqError:  # it is not ready, and its own step will say why
                continue
    return orders
