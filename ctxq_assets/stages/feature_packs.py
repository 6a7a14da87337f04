"""The parts that a round adds, under its summary."""

from ctxq_assets.pipeline.step import RunOptions, Step
from ctxq_assets.pipeline.wiring import Node
from ctxq_assets.stages.model_work import complete
from ctxq_assets.stages.packing import keys_of, pack, pack_output
from ctxq_assets.study.rounds import ROOT
from ctxq_assets.tasks.grid import part_of
from ctxq_assets.tasks.model_order import passed_probe, row_shelf
from ctxq_assets.tasks.row_gates import recorded_gates, round_gate, spans_gate
from ctxq_resources.gates import Gate
from ctxq_resources.store.packs import load_pack
from ctxq_resources.store.revisions import Output
from ctxq_resources.store.shards import places


def build(step: Step, options: RunOptions) -> Output:
    order, grid, store = complete(step, options), step.grid, step.store
    shelf, probe = row_shelf(store, grid.model), passed_probe(store, grid)
    shards = shelf.by_file()
    stored, position_free = places(shards), bool(probe and probe["position_free"])
    parts = {
        part_of(group): pack(group, keys_of(grid.reads(group, position_free)), stored)
        for group in order.groups
        if part_of(group) not in grid.left_out
    }
    gates = [spans_gate(store, parts.values()), *recorded_gates(parts.values(), shards)]
    gates.append(
        Gate(**probe["gate"]) if probe and "qry_iii" in parts else Gate("mask", "skipped", "no masked read is here")
    )
    if step.node.round == ROOT:
        gates.append(Gate("round_identity", "skipped", "this round has no parent"))
    else:
        parent = load_pack(store, step.load(Node("feature_packs_last", ROOT, step.node.genre)).files["index"])
        gates.append(round_gate(store, parts.values(), shards, parent.values()))
    return pack_output(store, shelf, parts, gates, {"parts": ", ".join(parts)})
