"""Lay stored rows out as a pack, and publish it only past its gates."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from ctxq_assets.tasks.grid import ReadGrid
from ctxq_resources.gates import Gate
from ctxq_resources.store.files import Store
from ctxq_resources.store.packs import PackedPart
from ctxq_resources.store.revisions import Output
from ctxq_resources.store.shards import Place, Rows


def keys_of(reads: ReadGrid) -> list[list[str | None]]:
    return [[read.key if read else None for read in line] for line in reads]


def pack(group: str, keys: list[list[str | None]], stored: Mapping[tuple[str, str], Place]) -> PackedPart:
    return PackedPart.of(group, keys, [[stored[group, key] if key else None for key in line] for line in keys])


def pack_output(
    store: Store,
    shelf: Rows,
    parts: Mapping[str, PackedPart],
    gates: Sequence[Gate],
    info: dict[str, Any],
    **more: str,
) -> Output:
    shards = sorted({file for part in parts.values() for file in part.files})
    if any(gate.status == "failed" for gate in gates):  # kept for inspection, and captured anew on a retry
        for part in parts.values():
            shelf.reject(part.files, part.group)
    index = store.put_json({name: asdict(part) for name, part in parts.items()})
    return Output({"index": index, **{f"shard {i}": file for i, file in enumerate(shards)}, **more}, info, list(gates))
