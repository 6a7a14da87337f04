"""Price all that a run lacks."""

from collections.abc import Hashable, Iterable, Sequence

from ctxq_assets.assets.fits import fitted_genres
from ctxq_assets.assets.inputs.limits import check_limits
from ctxq_assets.assets.inputs.stored import grid_of, prompts_node
from ctxq_assets.assets.work import model, readout
from ctxq_assets.assets.work.cost import Cost
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.plan import Plan
from ctxq_assets.lineage.step import Step


def estimate(plan: Plan, nodes: Sequence[Node]) -> Cost:
    """Prices those of `nodes` that are not current but whose prompts are, and refuses any that is past a limit."""
    steps = [Step(plan, node) for node in nodes if not plan.state(node).manifest]
    for step in steps:
        step.asset.check(step)
    heavy = [
        step for step in steps if step.asset.uses_gpu and step.find(prompts_node(step.node.genre, step.node.round))
    ]
    for step in heavy:
        check_limits(step)
    model_steps = [step for step in heavy if isinstance(step.asset, model.ModelAsset)]
    readout_costs = {step: step.asset.cost(step) for step in heavy if isinstance(step.asset, readout.ReadoutAsset)}
    total = sum(readout_costs.values(), model.cost_of(model_steps))
    if plan.project.store.backend.is_remote and readout.readout_remote(plan.study) is None:
        total += Cost(downloaded_bytes=_row_bytes(readout_costs))
    return total


def _row_bytes(steps: Iterable[Step]) -> int:
    """Sizes the rows that these fits and nulls read. Rows that several of them read count once."""
    sizes: dict[Hashable, int] = {}
    for step in steps:
        round_, layers = step.round, readout.layer_count(step)
        for genre in fitted_genres(step.study, step.node.genre):
            if not step.find(prompts_node(genre, step.node.round)):
                continue
            grid = grid_of(step, genre)
            contexts, queries = len(grid.contexts), len(grid.queries)
            row_bytes = 4 * layers * grid.model.hidden
            sizes[genre, round_.generator] = row_bytes * contexts * queries * round_.generation.samples
            for part in round_.parts:
                rows = {"ctx": contexts, "qry_i": queries, "qry_ii": queries}.get(part, contexts * queries)
                sizes[genre, round_.owner(part), part] = row_bytes * rows
    return sum(sizes.values())
