"""Say on what a study's model runs. It needs no torch."""

from collections.abc import Iterator

from ctxq_assets.assets.inputs.stored import grid_of, prompts_node
from ctxq_assets.lineage.plan import Plan
from ctxq_assets.lineage.step import Step
from ctxq_assets.study.rounds import ROOT
from ctxq_assets.study.schema import Study
from ctxq_resources.compute.device import installed_card, local_device
from ctxq_resources.model.identity import ModelIdentity


def describe_hardware(plan: Plan) -> Iterator[str]:
    """Yields sentences on the model of the first genre whose prompts are current, if there is one."""
    ready = [node for genre in plan.study.genres if (node := prompts_node(genre, ROOT)) in plan.current]
    if ready:
        yield from hardware_lines(plan.study, grid_of(Step(plan, ready[0])).model)


def hardware_lines(study: Study, model: ModelIdentity) -> Iterator[str]:
    here = None if study.remote else local_device()
    yield f"Device: {here.name if here else _elsewhere(study)}. Dtype: {model.dtype}. Engine: {model.engine}."
    if here is None:
        return
    if here.is_gpu and not model.for_gpu and "auto" in (study.model.dtype, study.model.engine):
        yield (
            "This home chose its dtype and engine on a CPU, and keeps them so that its results stay current. For the "
            "GPU's full speed, use a new --home, or name `model.dtype` and `model.engine`, which redoes its work."
        )
    if not here.is_gpu and (card := installed_card()):
        yield f"This machine has {card}, which torch will not use. `ctxq doctor` says why."


def _elsewhere(study: Study) -> str:
    if study.slurm:
        kind = "GPUs" if study.slurm.has_gpus else "CPUs"
        return f"the {kind} of Slurm's {study.slurm.partition or 'default'} partition"
    return "A100s on Compute Engine"
