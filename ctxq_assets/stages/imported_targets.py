"""Reduce a store of per-token activations to targets, once a teacher-forced sample has vouched for it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ctxq_assets.inputs.sources import local_path
from ctxq_assets.inputs.token_store import token_mean
from ctxq_assets.pipeline.orders import import_sample
from ctxq_assets.pipeline.step import Step
from ctxq_assets.tasks.grid import TARGET, Imports, target_read
from ctxq_assets.tasks.row_gates import stored_row
from ctxq_resources.gates import Gate, cosine_gate, enforce
from ctxq_resources.likeness import FAR, NOISE, any_nearer, cosines, distances, off_by_a_layer
from ctxq_resources.progress import Tracker
from ctxq_resources.store.hashing import digest
from ctxq_resources.store.shards import Place, Rows, places

SHARD_CELLS = 256


def import_targets(
    step: Step, imports: Imports, captured: Mapping[tuple[str, str], Place]
) -> tuple[dict[str, str | None], Gate, dict[str, dict[str, Any]]]:
    """Row keys by prompt (None for an empty answer), the gate, and the shards that hold the rows."""
    spec, model = step.view.study.genres[step.node.genre].targets, step.grid.model
    if not (spec and imports.targets):
        return {}, Gate("import_identity", "skipped", "no target is imported"), {}
    folder, usable = (
        local_path(step.project.path.parent, spec.folder),
        model.layers - (spec.layers == "hidden_states"),
    )

    def mean(prompt: str) -> np.ndarray:
        entry = imports.targets[prompt]
        return token_mean(local_path(folder, entry["file"]), entry["key"], spec.layers, model)

    sample = import_sample(imports, step.settings["seed"])
    theirs = np.stack([mean(prompt) for prompt in sample])
    reads = [target_read(step.grid.by_key[prompt], imports.answers[prompt]) for prompt in sample]
    ours = np.stack(
        [stored_row(step.store, TARGET, captured[TARGET, read.key], row) for read, row in zip(reads, theirs) if read]
    )
    gate = _identity(theirs[:, :usable], ours[:, :usable])
    enforce([gate])

    shelf = Rows(step.store, "imports", model.numerics, spec.layers)
    keys = {prompt: digest(prompt, entry) for prompt, entry in imports.targets.items() if entry["tokens"]}
    done = places(shelf.by_file())
    missing = [prompt for prompt, key in keys.items() if (TARGET, key) not in done]
    tracker = Tracker("Importing targets", len(missing))
    for start in range(0, len(missing), SHARD_CELLS):
        shard = missing[start : start + SHARD_CELLS]
        shelf.add(
            {TARGET: [keys[prompt] for prompt in shard]},
            {TARGET: np.stack([mean(prompt) for prompt in shard], 1)},
        )
        tracker.advance(len(shard))
    return {prompt: keys.get(prompt) for prompt in imports.targets}, gate, shelf.by_file()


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
