"""The feature packs: the parts that a round adds, under its summary. There is an asset for each kind of feature."""

from ctxq_assets.assets.inputs.stored import grid_of, prompts_node
from ctxq_assets.assets.work.model import CaptureAsset, blank_order, complete
from ctxq_assets.assets.work.packing import ROW_GATES, keys_of, pack, pack_files
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.run import Run
from ctxq_assets.lineage.step import Step
from ctxq_assets.study.rounds import Round, root_of
from ctxq_assets.study.schema import Part, Study
from ctxq_assets.study.specs import PartRead, Spec
from ctxq_assets.tasks.backlog import Backlog
from ctxq_assets.tasks.model_order import ModelOrder
from ctxq_assets.tasks.row_gates import allowing_for_rounding, recorded_gates, round_gate, spans_gate
from ctxq_resources.store.packs import load_pack
from ctxq_resources.store.revisions import Output
from ctxq_resources.store.shards import places


class FeatureSpec(Spec):
    parts: list[PartRead]


class FeaturePacks(CaptureAsset):
    rides_along = True
    gates = ROW_GATES | {
        "context_identity": "A context's vector is the same alone as inside a full prompt.",
        "mask": "The mask hides the context's tokens, and changes the read.",
        "round_identity": "An independent forward pass gives the parent round's last-token vectors.",
    }

    def nodes(self, study: Study, round_: Round) -> list[Node]:
        return super().nodes(study, round_) if self._own_parts(round_) else []

    def inputs(self, node: Node, study: Study, round_: Round) -> list[Node]:
        prompts = prompts_node(node.genre, node.round)
        return [prompts, _root_pack(node)] if round_.parent else [prompts]  # `round_identity` compares with that pack

    def settings(self, node: Node, study: Study, round_: Round) -> FeatureSpec:
        return FeatureSpec(parts=self._own_parts(round_))

    def order(self, step: Step) -> ModelOrder:
        return blank_order(step).model_copy(update={"parts": self._own_parts(step.round)})

    def build(self, step: Step, run: Run) -> Output:
        order, grid, store = complete(self, step, run), grid_of(step), step.store
        trial = Backlog(store, [order]).mask_trial(order)
        mask = trial.outcome() if trial else None
        position_free = mask.position_free if mask else False
        shelf = order.row_shelf(store, grid.model)
        shards = shelf.by_file()
        stored = places(shards)
        parts = {
            str(wanted.part): pack(wanted.group, keys_of(grid.reads(wanted, position_free)), stored)
            for wanted in order.parts
            if wanted.part not in grid.left_out
        }
        gates = [spans_gate(store, parts.values()), *recorded_gates(parts.values(), shards)]
        if mask:
            gates.append(mask.gate)
        if step.round.parent:
            parent = load_pack(store, step.load(_root_pack(step.node)).files["index"])
            gates.append(round_gate(store, parts.values(), shards, parent.values()))
        gates = [allowing_for_rounding(gate, grid.model.dtype) for gate in gates]
        return Output(pack_files(shelf, parts, gates), {"parts": ", ".join(parts)}, gates)

    def _own_parts(self, round_: Round) -> list[PartRead]:
        """Lists the round's parts of this kind that no ancestor has read in the same way."""
        own = (round_.read(part) for part in round_.parts if round_.owner(part) == round_.name)
        return [wanted for wanted in own if _asset_holding(wanted) == self.name]


class LastTokenPacks(FeaturePacks):
    name = "feature_packs_last"
    description = "Each part's last-token activation."


class PooledPacks(FeaturePacks):
    name = "feature_packs_pool"
    description = "Each part's mean over its span."


class MixedPacks(FeaturePacks):
    name = "feature_packs_mix"
    description = "The query's span, with attention to the context on."


def features_node(round_: Round, part: Part, genre: str) -> Node:
    """Returns the pack that holds a part as this round reads it."""
    return Node(_asset_holding(round_.read(part)), round_.owner(part), genre)


def _asset_holding(wanted: PartRead) -> str:
    if wanted.part == "qry_mix":
        return MixedPacks.name
    return LastTokenPacks.name if wanted.summary.pool == "last" else PooledPacks.name


def _root_pack(node: Node) -> Node:
    return Node(LastTokenPacks.name, root_of(node.round), node.genre)
