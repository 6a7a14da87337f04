"""Each cell's mean answer activation, captured or imported."""

from ctxq_assets.pipeline.orders import imports_of
from ctxq_assets.pipeline.step import RunOptions, Step
from ctxq_assets.stages.imported_targets import import_targets
from ctxq_assets.stages.model_work import complete
from ctxq_assets.stages.packing import keys_of, pack, pack_output
from ctxq_assets.stages.regeneration import regeneration_check
from ctxq_assets.tasks.grid import TARGET
from ctxq_assets.tasks.model_order import row_shelf
from ctxq_assets.tasks.row_gates import recorded_gates, spans_gate
from ctxq_resources.store.revisions import Output
from ctxq_resources.store.shards import places


def build(step: Step, options: RunOptions) -> Output:
    order, grid, store = complete(step, options), step.grid, step.store
    answers, shelf = store.get_json(str(order.settled)), row_shelf(store, grid.model)
    shards = shelf.by_file()
    stored, keys = places(shards), keys_of(grid.target_reads(answers))
    imported, import_gate, imported_shards = import_targets(step, imports_of(step), stored)
    keys = [[imported.get(p.key, key) for p, key in zip(*line)] for line in zip(grid.prompts, keys)]
    targets = pack(TARGET, keys, stored | places(imported_shards))
    regeneration, files = regeneration_check(step, order, answers, targets)
    gates = [
        spans_gate(store, [targets]),
        *recorded_gates([targets], shards | imported_shards),
        import_gate,
        regeneration,
    ]
    # Context identity is judged in the same pass, but reported by the packs that hold the contexts' rows.
    gates = [gate for gate in gates if gate.name != "context_identity"]
    return pack_output(store, shelf, {TARGET: targets}, gates, {"cells": int(targets.valid.sum())}, **files)
