"""Lay stored rows out as a pack, and publish it only past its gates."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

from ctxq_assets.tasks.grid import ReadGrid
from ctxq_resources.gates import Gate, any_failed
from ctxq_resources.store.packs import PackedPart
from ctxq_resources.store.shards import Place, Rows

ROW_GATES = {
    "spans": "Each stored row has its cell's tokens and span bounds.",
    "capture_identity": "Sampled rows equal a plain, unbatched forward pass.",
}


def keys_of(reads: ReadGrid) -> list[list[str | None]]:
    return [[read.key if read else None for read in line] for line in reads]


def pack(group: str, keys: list[list[str | None]], stored: Mapping[tuple[str, str], Place]) -> PackedPart:
    return PackedPart.of(group, keys, [[stored[group, key] if key else None for key in line] for line in keys])


def pack_files(shelf: Rows, parts: Mapping[str, PackedPart], gates: Sequence[Gate]) -> dict[str, str]:
    """Stores a pack's index, and returns it with the shards that it points into."""
    if any_failed(gates):  # the rows are kept for inspection, and captured anew on a retry
        for part in parts.values():
            shelf.reject(part.files, part.group)
    index = shelf.store.put_json({name: asdict(part) for name, part in parts.items()})
    shards = sorted({file for part in parts.values() for file in part.files})
    return {"index": index} | {f"shard {number}": file for number, file in enumerate(shards)}
