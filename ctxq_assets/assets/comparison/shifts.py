"""The model shifts: how far a compared model moves each cell's target, by its weights and by its new text."""

from dataclasses import replace

import numpy as np

from ctxq_assets.analysis.fitted import Rows
from ctxq_assets.analysis.model_shifts import context_rows, share_rows
from ctxq_assets.assets.comparison.borrowed_packs import BorrowedPacks
from ctxq_assets.assets.comparison.pair import counterpart, first_step, why_apart
from ctxq_assets.assets.completions import completions_node
from ctxq_assets.assets.inputs.stored import BATTERY, battery_facts, grid_of, layers_of, prompts_node
from ctxq_assets.assets.target_packs import targets_node
from ctxq_assets.lineage.asset import Asset
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.rows import NOTES, Batches, Coded, columns
from ctxq_assets.lineage.run import Run
from ctxq_assets.lineage.step import Step
from ctxq_assets.stats.model_shift import PARTS, query_distance, split_shift
from ctxq_assets.study.rounds import Round
from ctxq_assets.study.schema import Study
from ctxq_assets.study.specs import Spec
from ctxq_assets.tasks.grid import PromptGrid
from ctxq_assets.tasks.targets import TargetPack, sample_name
from ctxq_resources.store.packs import PackedPart, load_pack
from ctxq_resources.store.parquet import get_table, put_table
from ctxq_resources.store.revisions import Manifest, Output

KEY = "model:text genre layer headline:bool"


class ShiftSpec(Spec):
    layers: list[int] | str | None
    headline_layer: int | None
    lacks_last_layer: bool


class ModelShifts(Asset):
    name = "model_shifts"
    description = "How far a compared model moves each cell's target, by its weights and by its new text."
    group = "comparison"
    version = 1
    tables = {
        "model_shifts": columns(f"{KEY} context_id family query_id total weights text"),
        "model_context_shifts": columns(f"{KEY} context_id family rank:int total low high weights text changed"),
        "model_shift_shares": columns(f"{KEY} part:text size constant context query interaction noise"),
        "notes": NOTES,
    }

    def nodes(self, study: Study, round_: Round) -> list[Node]:
        return [] if round_.parent else [Node(self.name, round_.name, genre) for genre in round_.paired_genres]

    def inputs(self, node: Node, study: Study, round_: Round) -> list[Node]:
        own = [prompts_node(node.genre, node.round), completions_node(round_, node.genre)]
        own.append(targets_node(round_, node.genre))
        return [BATTERY, *map(counterpart, own), *own, replace(node, asset=BorrowedPacks.name)]

    def settings(self, node: Node, study: Study, round_: Round) -> ShiftSpec:
        readout = study.readout
        return ShiftSpec(
            layers=readout.layers, headline_layer=readout.headline_layer, lacks_last_layer=study.lacks_last_layer
        )

    def build(self, step: Step, run: Run) -> Output:
        if reason := why_apart(step):
            note = (
                f"Its shift from the first model, and how much of that model's map it retains, are left out: {reason}."
            )
            return Output({}, {"notes": [note]})
        first, store = first_step(step), step.store
        grid, default = grid_of(first), battery_facts(step).default_context
        default_row = grid.contexts.index(default) if default and default in grid.contexts else None
        own_targets = TargetPack.load(store, first.load(targets_node(first.round, first.node.genre)).files["index"])
        layers, headline = layers_of(first)
        changed = _changed_answers(step)
        arrays: dict[str, np.ndarray] = {}
        shares, contexts = Rows(), Rows()
        for layer in layers:
            shifts = split_shift(*shift_targets(step, layer))
            unit = query_distance(own_targets.layer(store, layer), default_row)
            lengths = {part: shift.lengths / unit for part, shift in shifts.items()}
            arrays |= {f"{part}/{layer}": cells for part, cells in lengths.items()}
            where = {"layer": layer, "headline": layer == headline}
            shares += [where | row for row in share_rows(shifts, lengths)]
            contexts += [where | row for row in context_rows(lengths, changed, grid)]
        tables = {"model_shift_shares": shares, "model_context_shifts": contexts}
        files = {name: put_table(store, rows) for name, rows in tables.items() if rows}
        notes = _notes(step.node.genre, arrays[f"total/{headline}"], arrays[f"text/{headline}"])
        facts = {"layers": layers, "headline_layer": headline, "notes": notes}
        return Output(files | {"lengths": store.put_tensors(arrays)}, facts)

    def rows(self, step: Step, manifest: Manifest) -> Batches:
        model = step.round.model
        yield "notes", [{"note": note} for note in manifest.info["notes"]]
        if "lengths" not in manifest.files:
            return
        for table in self.tables.keys() & manifest.files.keys():
            yield table, get_table(step.store, manifest.files[table]).assign(model=model)
        grid, arrays = grid_of(first_step(step)), step.store.tensors(manifest.files["lengths"])
        families, family_of_context = np.unique(grid.families, return_inverse=True)
        for layer in manifest.info["layers"]:
            contexts, queries = np.nonzero(~np.isnan(arrays[f"total/{layer}"]))
            labels = {
                "model": model,
                "layer": layer,
                "headline": layer == manifest.info["headline_layer"],
                "context_id": Coded(contexts, grid.contexts),
                "family": Coded(family_of_context[contexts], families.tolist()),
                "query_id": Coded(queries, grid.queries),
            }
            yield "model_shifts", labels | {part: arrays[f"{part}/{layer}"][contexts, queries] for part in PARTS}


def shift_targets(step: Step, layer: int) -> list[np.ndarray]:
    """Returns the arguments of `split_shift`, on the first model's grid. The step is of a compared root round."""
    first, genre = first_step(step), step.node.genre
    grid = grid_of(first)
    packs = [
        (first.load(targets_node(first.round, genre)), grid),
        (step.load(targets_node(step.round, genre)), grid_of(step)),
        (step.load(replace(step.node, asset=BorrowedPacks.name)), grid),
    ]
    return [_samples(step, load_pack(step.store, pack.files["index"]), own, grid, layer) for pack, own in packs]


def _samples(step: Step, parts: dict[str, PackedPart], own: PromptGrid, grid: PromptGrid, layer: int) -> np.ndarray:
    """Lays a pack that is on its `own` grid out on another: (samples, contexts, queries, hidden)."""
    samples = np.full((len(parts), len(grid.contexts), len(grid.queries), grid.model.hidden), np.nan, np.float32)
    shared = [context for context in grid.contexts if context in own.contexts]
    source, destination = ([one.contexts.index(context) for context in shared] for one in (own, grid))
    for sample in range(len(parts)):
        if (part := parts[sample_name(sample)]).files:
            samples[sample, destination] = part.layer(step.store, layer)[source]
    return samples


def _changed_answers(step: Step) -> np.ndarray:
    """Returns the share of each cell's answers whose text differs between the models, on the first model's grid."""
    first = first_step(step)
    grid, samples = grid_of(first), step.round.generation.samples
    changed = np.zeros((len(grid.contexts), len(grid.queries)))
    texts = [
        step.store.get_json(one.load(completions_node(one.round, one.node.genre)).files["texts"])
        for one in (first, step)
    ]
    for sample in range(samples):
        theirs = dict(zip(grid_of(step).contexts, grid_of(step).sample(sample)))
        for row, (context, line) in enumerate(zip(grid.contexts, grid.sample(sample))):
            for column, (own, other) in enumerate(zip(line, theirs.get(context, []))):
                # A target that was imported without its answer has no text to compare.
                changed[row, column] += texts[0][own.key] != texts[1][other.key] if own.key in texts[0] else np.nan
    return changed / samples


def _notes(genre: str, total: np.ndarray, text: np.ndarray) -> list[str]:
    notes = []
    if unshifted := int(np.isnan(total).sum()):
        notes.append(
            f"{unshifted:,} of {total.size:,} cells of {genre} have no shift, since one model has no answer there."
        )
    if unsplit := int((np.isnan(text) & ~np.isnan(total)).sum()):
        notes.append(
            f"The shift of {unsplit:,} cells of {genre} is not split into weights and text: the first model cannot "
            "take those answers as its own, for a token that it lacks, its window or its format of reasoning."
        )
    return notes
