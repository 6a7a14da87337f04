"""Reduce a store of per-token activations to targets, once a teacher-forced sample has vouched for it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ctxq_assets.assets.inputs.stored import grid_of, imports_of
from ctxq_assets.inputs.sources import local_path
from ctxq_assets.inputs.token_store import token_mean
from ctxq_assets.lineage.step import Step
from ctxq_assets.tasks.grid import TARGET, Imports, PromptGrid
from ctxq_assets.tasks.row_gates import stored_row
from ctxq_resources.errors import InputError
from ctxq_resources.gates import Gate, cosine_gate, enforce
from ctxq_resources.likeness import FAR, NOISE, any_nearer, cosines, distances, off_by_a_layer
from ctxq_resources.model.answer_format import Division
from ctxq_resources.model.reads import Read
from ctxq_resources.progress import Tracker
from ctxq_resources.store.hashing import digest
from ctxq_resources.store.shards import Place, Rows, places

SAMPLE_CELLS, SHARD_CELLS = 25, 256


@dataclass(frozen=True)
class ImportedTargets:
    keys: dict[str, str | None] = field(default_factory=dict)  # each prompt's row; None for an empty answer
    shards: dict[str, dict[str, Any]] = field(default_factory=dict)
    gates: list[Gate] = field(default_factory=list)


def vouching_reads(step: Step) -> dict[str, Read]:
    """Returns the reads of the imported cells that the model captures too, by the key of their prompt."""
    imports, grid = imports_of(step), grid_of(step)
    prompts = grid.with_samples(step.round.generation.samples)
    reads = {key: grid.target_read(prompts[key], imports.answers.get(key)) for key in imports.targets}
    answered = {key: read for key, read in reads.items() if read}
    sample = sorted(answered, key=lambda key: digest(step.study.seed, key))[:SAMPLE_CELLS]
    return {key: answered[key] for key in sample}


def import_targets(step: Step, captured: Mapping[tuple[str, str], Place]) -> ImportedTargets:
    source, imports, model = step.study.genres[step.node.genre].targets, imports_of(step), grid_of(step).model
    if not (source and imports.targets):
        return ImportedTargets()
    folder = local_path(step.project.path.parent, source.folder)
    usable_layers = model.layers - 1 if source.layers == "hidden_states" else model.layers

    spans = _answer_spans(grid_of(step), step.round.generation.samples, imports)

    def mean(prompt: str) -> np.ndarray:
        entry = imports.targets[prompt]
        return token_mean(local_path(folder, entry["file"]), entry["key"], source.layers, model, spans[prompt])

    def row_key(prompt: str) -> str:
        entry, span = imports.targets[prompt], spans[prompt]
        if span == slice(0, entry["tokens"]):
            return digest(prompt, entry)
        return digest(prompt, entry, span.start, span.stop)

    reads = vouching_reads(step)
    if not reads:
        raise InputError(
            f"{folder}: no imported cell's `token_ids` go past the model's reasoning to an answer, "
            "so the import cannot be checked against the model"
        )
    theirs = np.stack([mean(prompt) for prompt in reads])
    ours = [stored_row(step.store, TARGET, captured[TARGET, r.key], row) for r, row in zip(reads.values(), theirs)]
    gate = _identity(theirs[:, :usable_layers], np.stack(ours)[:, :usable_layers])
    enforce([gate])

    shelf = Rows(step.store, "imports", step.asset.version, model.numerics, source.layers)
    keys = {prompt: row_key(prompt) for prompt in spans}
    done = places(shelf.by_file())
    missing = [prompt for prompt, key in keys.items() if (TARGET, key) not in done]
    tracker = Tracker("Importing targets", len(missing))
    for start in range(0, len(missing), SHARD_CELLS):
        shard = missing[start : start + SHARD_CELLS]
        shelf.add({TARGET: [keys[prompt] for prompt in shard]}, {TARGET: np.stack(list(map(mean, shard)), 1)})
        tracker.advance(len(shard))
    return ImportedTargets({prompt: keys.get(prompt) for prompt in imports.targets}, shelf.by_file(), [gate])


def _answer_spans(grid: PromptGrid, samples: int, imports: Imports) -> dict[str, slice]:
    """Returns where the answer lies in each array that has one. An array that comes without tokens is all answer."""
    spans, prompts = {}, grid.with_samples(samples)
    for key, entry in imports.targets.items():
        answer: Division | None = Division(0, entry["tokens"])
        if key in imports.answers:
            answer = grid.divide(prompts[key], imports.answers[key])
        if answer and answer.start < answer.stop:
            spans[key] = slice(answer.start, answer.stop)
    return spans


def _identity(theirs: np.ndarray, ours: np.ndarray) -> Gate:
    """Both are (cells, layers, hidden). Cosines alone would pass a normed layer, and often a neighbouring one."""
    error, faults = distances(theirs, ours), []
    if any(map(off_by_a_layer, theirs, ours)):
        faults.append("the import is off by one layer. Transformers' `hidden_states` starts with the embedding")
    if (worst := error.max(0)).max() > FAR:
        faults.append(f"layer {worst.argmax()} is {worst.max():.2f} away from a teacher-forced pass, relative")
    if any(np.median(own) > NOISE and any_nearer(distances(row, ours), own) for row, own in zip(theirs, error)):
        faults.append("a cell's array is nearer to another cell's answer than to its own")
    return cosine_gate("import_identity", cosines(theirs, ours).min(1).tolist(), faults)
