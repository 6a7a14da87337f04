"""Read a pack of targets."""

from dataclasses import dataclass

import numpy as np

from ctxq_assets.tasks.grid import TARGET
from ctxq_resources.store.files import Store
from ctxq_resources.store.packs import PackedPart, load_pack


@dataclass(frozen=True)
class TargetPack:
    parts: list[PackedPart]  # one for each sample

    @classmethod
    def load(cls, store: Store, index_file: str) -> "TargetPack":
        return cls([load_pack(store, index_file)[TARGET]])

    @property
    def valid(self) -> np.ndarray:
        """Says which cells have a target: (contexts, queries)."""
        return self.parts[0].valid

    def samples(self, store: Store, layer: int) -> np.ndarray:
        """Returns (samples, contexts, queries, hidden), which is NaN where a sample has no answer."""
        return np.stack([part.layer(store, layer) for part in self.parts])

    def layer(self, store: Store, layer: int) -> np.ndarray:
        """Returns each cell's target: (contexts, queries, hidden), which is NaN at missing cells."""
        return self.parts[0].layer(store, layer)
