"""A pack lays stored rows out on the grid. It points into shards, so reuse copies nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ctxq_resources.store.files import Store
from ctxq_resources.store.shards import Place


@dataclass(frozen=True)
class PackedPart:
    group: str
    files: list[str]
    shard: list[list[int]]  # (contexts or 1, queries or 1): an index into `files`, or -1 for a missing cell
    row: list[list[int]]
    keys: list[list[str | None]]

    @classmethod
    def of(cls, group: str, keys: list[list[str | None]], grid: Sequence[Sequence[Place | None]]) -> PackedPart:
        files = {file: i for i, file in enumerate(sorted({place.file for line in grid for place in line if place}))}
        shard = [[files[place.file] if place else -1 for place in line] for line in grid]
        return cls(group, list(files), shard, [[place.row if place else -1 for place in line] for line in grid], keys)

    @property
    def valid(self) -> np.ndarray:
        return np.array(self.shard) >= 0

    def cells(self) -> list[tuple[str, Place]]:
        cells = (cell for lines in zip(self.keys, self.shard, self.row) for cell in zip(*lines))
        return [(key, Place(self.files[shard], row)) for key, shard, row in cells if key]

    def layer(self, store: Store, layer: int) -> np.ndarray:
        """Returns (contexts or 1, queries or 1, hidden), which is NaN at missing cells."""
        shard, row = np.array(self.shard), np.array(self.row)
        grid = np.empty(0, np.float32)
        for index, rows in enumerate(store.each_tensor([(file, f"{self.group}/{layer}") for file in self.files])):
            if not index:
                grid = np.empty((*shard.shape, rows.shape[1]), np.float32)
            grid[shard == index] = rows[row[shard == index]]
        grid[shard < 0] = np.nan
        return grid


def load_pack(store: Store, index_file: str) -> dict[str, PackedPart]:
    return {part: PackedPart(**fields) for part, fields in store.get_json(index_file).items()}
