"""Gates on stored rows. They judge what the capture recorded, so none needs the model."""

from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from ctxq_resources.gates import WARNS_UNDER, Gate, cosine_gate, require
from ctxq_resources.likeness import FAR, cosines, distances
from ctxq_resources.model.scores import RowScore
from ctxq_resources.store.files import Store
from ctxq_resources.store.packs import PackedPart
from ctxq_resources.store.shards import Place, key_number

ROUNDING_COSINE = 0.995  # in 16 bits, two sound forward passes of a large model can be this far apart


def identity_gates(scores: Iterable[RowScore], groups: Collection[str]) -> list[Gate]:
    """Judges the sampled rows of some groups. Each row answers to one gate, so that a fault fails only its own."""
    by_gate: dict[str, list[RowScore]] = {"context_identity": [], "capture_identity": []}
    for score in scores:
        if score.group in groups:
            by_gate["context_identity" if _part(score.group) == "ctx" else "capture_identity"].append(score)
    gates = []
    for name, chosen in by_gate.items():
        faults = [f"a `{_part(score.group)}` row {score.fault}" for score in chosen if score.fault]
        if chosen:
            gates.append(cosine_gate(name, [score.cosine for score in chosen], faults))
    return gates


def recorded_gates(parts: Collection[PackedPart], shards: Mapping[str, dict[str, Any]]) -> list[Gate]:
    """Judges a pack by the scores that its shards recorded when they were captured."""
    used = sorted({(file, part.group) for part in parts for file in part.files})
    scores = [RowScore(**s) for file, group in used for s in shards[file].get("scores", []) if s["group"] == group]
    return identity_gates(scores, {part.group for part in parts})


def allowing_for_rounding(gate: Gate, dtype: str) -> Gate:
    """Passes a gate on rows that warned of no more than the rounding of this precision."""
    if dtype != "float32" and gate.status == "warned" and min(gate.scores) >= ROUNDING_COSINE:
        return replace(gate, status="passed")
    return gate


def _part(group: str) -> str:
    return group.partition(":")[0]


def spans_gate(store: Store, parts: Iterable[PackedPart]) -> Gate:
    """Each shard file holds, beside its rows, the hash of each row's tokens and span bounds."""
    faults, count = [], 0
    for part in parts:
        stored = {file: store.tensor(file, f"keys/{part.group}") for file in part.files}
        for key, place in part.cells():
            count += 1
            if stored[place.file][place.row] != key_number(key):
                faults.append(f"row {place.row} of {place.file} is not the `{_part(part.group)}` read of its cell")
    return require("spans", faults, f"{count:,} rows have their cell's tokens and span bounds")


def stored_row(store: Store, group: str, place: Place, expected: np.ndarray) -> np.ndarray:
    """Returns (layers, hidden). Only a layer that is unlike `expected` is read whole, to rule out corruption."""

    def one_layer(layer: int) -> np.ndarray:
        return store.unverified_row(place.file, f"{group}/{layer}", place.row)

    with ThreadPoolExecutor(8) as pool:  # in a bucket, each is a round trip
        row = np.stack(list(pool.map(one_layer, range(len(expected)))))
    with np.errstate(all="ignore"):
        unlike = ~((cosines(row, expected) >= WARNS_UNDER) & (distances(row, expected) < FAR))
    for layer in np.flatnonzero(unlike):
        store.tensor(place.file, f"{group}/{layer}")
    return row


def round_gate(
    store: Store,
    parts: Iterable[PackedPart],
    shards: Mapping[str, dict[str, Any]],
    parent: Iterable[PackedPart],
) -> Gate:
    """Compares the last tokens of the plain forwards that audited these rows with the root round's stored ones."""
    known = {key: (part.group, place) for part in parent for key, place in part.cells()}
    scores, faults = [], []
    for file in sorted({file for part in parts for file in part.files}):
        for key in sorted(known.keys() & shards[file]["witnesses"]):
            witness = store.tensor(file, f"witness/{key}")
            row = stored_row(store, *known[key], witness)
            scores.append(float(cosines(row, witness).min()))
            if (error := np.median(distances(row, witness))) > FAR:
                faults.append(f"a prompt's last token is {error:.2f} away from the parent round's, relative")
    return cosine_gate("round_identity", scores, faults)
