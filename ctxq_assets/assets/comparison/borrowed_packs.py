"""The borrowed packs: the first model's targets for a compared model's answers."""

from ctxq_assets.assets.comparison.pair import counterpart, first_step, shared_tokens, why_apart
from ctxq_assets.assets.completions import completions_node
from ctxq_assets.assets.inputs.stored import grid_of, prompts_node, prompts_of
from ctxq_assets.assets.work.model import CaptureAsset, blank_order, complete, generation_of
from ctxq_assets.assets.work.packing import ROW_GATES, keys_of, pack, pack_files
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.run import Run
from ctxq_assets.lineage.step import Step
from ctxq_assets.study.rounds import Round
from ctxq_assets.study.schema import Study
from ctxq_assets.tasks.backlog import Backlog
from ctxq_assets.tasks.grid import TARGET
from ctxq_assets.tasks.model_order import Borrowed, ModelOrder
from ctxq_assets.tasks.row_gates import recorded_gates, spans_gate
from ctxq_assets.tasks.targets import sample_name
from ctxq_resources.store.revisions import Output
from ctxq_resources.store.shards import places


class BorrowedPacks(CaptureAsset):
    name = "borrowed_packs"
    description = "The first model's mean activation over each of a compared model's answers."
    gates = ROW_GATES

    def nodes(self, study: Study, round_: Round) -> list[Node]:
        return [] if round_.parent else [Node(self.name, round_.name, genre) for genre in round_.paired_genres]

    def inputs(self, node: Node, study: Study, round_: Round) -> list[Node]:
        prompts = prompts_node(node.genre, node.round)
        return [counterpart(prompts), prompts, completions_node(round_, node.genre)]

    def reader(self, step: Step) -> Step:
        return first_step(step)

    def order(self, step: Step) -> ModelOrder:
        order = blank_order(step)
        if why_apart(step):
            return order
        answered = step.find(completions_node(step.round, step.node.genre))
        borrowed = Borrowed(
            grid=prompts_of(step).files["grid"],
            answers=answered.files["answers"] if answered else None,
            shared_tokens=shared_tokens(step),
        )
        return order.model_copy(update={"generation": generation_of(step.study, step.round), "borrowed": borrowed})

    def build(self, step: Step, run: Run) -> Output:
        if reason := why_apart(step):
            return Output({}, {"left out": reason})
        order, store = complete(self, step, run), step.store
        shelf = order.row_shelf(store, grid_of(first_step(step)).model)
        shards = shelf.by_file()
        stored, by_sample = places(shards), Backlog(store, [order]).borrowed_reads(order)
        parts = {sample_name(sample): pack(TARGET, keys_of(reads), stored) for sample, reads in enumerate(by_sample)}
        gates = [spans_gate(store, parts.values()), *recorded_gates(parts.values(), shards)]
        answers = sum(int(part.valid.sum()) for part in parts.values())
        return Output(pack_files(shelf, parts, gates), {"answers": answers}, gates)
