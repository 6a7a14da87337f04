"""Whether an edited file reaches later partitions shows only once it is read, so it is read in memory."""

from ctxq_assets.lineage.plan import Plan
from ctxq_assets.lineage.project import Project
from ctxq_assets.lineage.run import Run
from ctxq_assets.lineage.step import Step
from ctxq_resources.compute.protocol import ThisMachine

INPUTS_GROUP = "inputs"  # its assets are cheap, and need no model's weights


def with_inputs_read(project: Project) -> Plan:
    """Returns the plan as it will be once the study's files are read. The store stays as it is."""
    trial = project.on_trial()
    plan = Plan(trial)
    for node in plan.nodes:
        asset, state = project.assets[node.asset], plan.state(node)
        if asset.group == INPUTS_GROUP and state.recipe and not state.manifest:
            trial.revisions.publish(state.recipe, asset.build(Step(plan, node), Run(ThisMachine(), [node])))
            plan = Plan(trial)
    return plan
