"""Finished pieces of work, kept before their revision exists. They make runs resumable and cells reusable."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ctxq_resources.store.files import Store
from ctxq_resources.store.hashing import digest


class Shelf:
    """The shards of one kind that were made under the same settings. Each record lists its `files`."""

    def __init__(self, store: Store, kind: str, *settings: Any) -> None:
        self.store, self.folder = store, f"shards/{kind}/{digest(*settings)}"

    def put(self, name: str, files: Mapping[str, str], **fields: Any) -> None:
        self.store.put_record(f"{self.folder}/{name}", {"files": dict(files), **fields})

    def get(self, name: str) -> dict[str, Any]:
        return self.store.record(f"{self.folder}/{name}")

    def whole(self) -> dict[str, dict[str, Any]]:
        """By name, the shards whose files all exist."""
        records = self.store.records(self.folder)
        present = self.store.blobs() if records else {}
        return {
            name.rpartition("/")[2]: record
            for name, record in records.items()
            if all(file in present for file in record["files"].values())
        }


class Answers(Shelf):
    """Generated token ids, by the hash of their prompt's."""

    def add(self, answers: Mapping[str, list[int]]) -> None:
        file = self.store.put_json(answers)
        self.put(digest(file), {"answers": file})

    def known(self) -> dict[str, list[int]]:
        shards = (self.store.get_json(record["files"]["answers"]) for record in self.whole().values())
        return {key: tokens for shard in shards for key, tokens in shard.items()}


@dataclass(frozen=True)
class Place:
    file: str
    row: int


def key_number(key: str) -> int:
    return int(key[:15], 16)


class Rows(Shelf):
    """Pooled activations. A shard has a (rows, hidden) tensor for each group and layer, and a key for each row."""

    def add(
        self,
        keys: Mapping[str, list[str]],
        rows: Mapping[str, np.ndarray],
        extra: Mapping[str, np.ndarray] | None = None,
        **fields: Any,
    ) -> None:
        """`rows` are (layers, rows, hidden), by group."""
        tensors = {f"{group}/{layer}": matrix for group in rows for layer, matrix in enumerate(rows[group])}
        tensors |= {f"keys/{group}": np.array([key_number(key) for key in keys[group]]) for group in keys}
        file = self.store.put_tensors(tensors | dict(extra or {}))
        self.put(digest(file), {"rows": file}, keys=keys, **fields)

    def by_file(self) -> dict[str, dict[str, Any]]:
        return {record["files"]["rows"]: record for record in self.whole().values()}

    def reject(self, files: Iterable[str], group: str) -> None:
        """Rows that failed a gate stay on the shelf, for inspection alone."""
        for file in files:
            if record := self.get(digest(file)):
                record.setdefault("rejected", []).append(group)
                self.put(digest(file), **record)


def places(shards: Mapping[str, dict[str, Any]]) -> dict[tuple[str, str], Place]:
    """Where each (group, key) is stored, unless it was rejected."""
    return {
        (group, key): Place(file, row)
        for file, record in shards.items()
        for group, keys in record["keys"].items()
        if group not in record.get("rejected", [])
        for row, key in enumerate(keys)
    }
