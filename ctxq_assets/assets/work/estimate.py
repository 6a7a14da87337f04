"""Price all that a run lacks."""

from collections.abc import Sequence

from ctxq_assets.assets.inputs.limits import check_limits
from ctxq_assets.assets.inputs.stored import prompts_node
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
    heavy = [step for step in steps if step.asset.uses_gpu and step.find(prompts_node(step.node.genre))]
    for step in heavy:
        check_limits(step)
    model_steps = [step for step in heavy if isinstance(step.asset, model.ModelAsset)]
    readout_costs = (step.asset.cost(step) for step in heavy if isinstance(step.asset, readout.ReadoutAsset))
    return sum(readout_costs, model.cost_of(model_steps))
