"""The target packs: each cell's mean answer activation, captured or imported."""

from collections.abc import Mapping

from ctxq_assets.assets.completions import completions_node, settled_answers
from ctxq_assets.assets.inputs.stored import grid_of, imports_of, prompts_node
from ctxq_assets.assets.target_packs import regeneration
from ctxq_assets.assets.target_packs.importing import import_targets, vouching_reads
from ctxq_assets.assets.work.model import CaptureAsset, blank_order, complete, generation_of
from ctxq_assets.assets.work.packing import ROW_GATES, keys_of, pack, pack_files
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.rows import Batches, columns
from ctxq_assets.lineage.run import Run
from ctxq_assets.lineage.step import Step
from ctxq_assets.study.rounds import Round
from ctxq_assets.study.schema import Study
from ctxq_assets.study.specs import Spec
from ctxq_assets.tasks.grid import TARGET
from ctxq_assets.tasks.model_order import ModelOrder
from ctxq_assets.tasks.row_gates import allowing_for_rounding, recorded_gates, spans_gate
from ctxq_assets.tasks.targets import TargetPack, sample_name
from ctxq_resources.errors import InputError
from ctxq_resources.model.reads import Read
from ctxq_resources.store.revisions import Manifest, Output
from ctxq_resources.store.shards import places


class TargetChecks(Spec):
    """These settings choose the cells that the gates try. They decide no target."""

    regeneration: int
    seed: int


class TargetPacks(CaptureAsset):
    name = "target_packs"
    description = "Each cell's mean answer activation, at every layer."
    gates = ROW_GATES | {
        "import_identity": "Imported targets equal a teacher-forced pass.",
        "regeneration": "Cells generated and captured again give the same targets. It only warns.",
    }
    tables = {"regeneration": columns("round genre context_id query_id same_answer:bool layer cosine")}

    def nodes(self, study: Study, round_: Round) -> list[Node]:
        return super().nodes(study, round_) if round_.generator == round_.name else []

    def inputs(self, node: Node, study: Study, round_: Round) -> list[Node]:
        return [prompts_node(node.genre, node.round), completions_node(round_, node.genre)]

    def settings(self, node: Node, study: Study, round_: Round) -> TargetChecks:
        return TargetChecks(regeneration=study.regeneration, seed=study.seed)

    def order(self, step: Step) -> ModelOrder:
        work = {
            "generation": generation_of(step.study, step.round),
            "settled": settled_answers(step),
            "targets": True,
            "imported": sorted(imports_of(step).targets.keys() - vouching_reads(step).keys()),
        }
        order = blank_order(step).model_copy(update=work)
        return order.model_copy(update={"again": regeneration.sample(step, order)})

    def reads_for_gates(self, step: Step) -> set[Read]:
        return set(vouching_reads(step).values())

    def build(self, step: Step, run: Run) -> Output:
        order, grid, store = complete(self, step, run), grid_of(step), step.store
        answers = store.get_json(step.load(completions_node(step.round, step.node.genre)).files["answers"])
        shelf = order.row_shelf(store, grid.model)
        shards = shelf.by_file()
        imported = import_targets(step, places(shards))
        shards |= imported.shards
        stored, parts = places(shards), {}
        for sample in range(order.samples):
            keys = [
                [imported.keys.get(prompt.key, captured) for prompt, captured in zip(prompts, line)]
                for prompts, line in zip(grid.sample(sample), keys_of(grid.target_reads(answers, sample)))
            ]
            parts[sample_name(sample)] = pack(TARGET, keys, stored)
        targets = list(parts.values())
        cells = int(TargetPack(targets).valid.sum())
        if not cells:
            raise InputError(_why_no_targets(step, answers))
        again_gate, again_files = regeneration.check(step, order, answers, targets[0])
        identity = [allowing_for_rounding(gate, grid.model.dtype) for gate in recorded_gates(targets, shards)]
        gates = [spans_gate(store, targets), *identity, *imported.gates, again_gate]
        files = pack_files(shelf, parts, gates) | again_files
        return Output(files, {"cells": cells}, gates)

    def rows(self, step: Step, manifest: Manifest) -> Batches:
        yield "regeneration", regeneration.rows(step.store, manifest)


def _why_no_targets(step: Step, answers: Mapping[str, list[int] | None]) -> str:
    where = f"{step.project.path}: genre `{step.node.genre}`"
    if not any(answers.values()):
        return f"{where}: every answer is empty, as the model stops at once. Check `model.stop` and the chat template"
    return (
        f"{where}: no cell reached its answer. The model writes its reasoning first, and the target is the answer "
        f"after that. Raise `generation.max_tokens`, which is {step.round.generation.max_tokens}"
    )


def targets_node(round_: Round, genre: str) -> Node:
    return Node(TargetPacks.name, round_.generator, genre)
