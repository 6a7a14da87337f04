"""Read a pack of targets."""

from dataclasses import dataclass

import numpy as np

from ctxq_assets.tasks.grid import TARGET
from ctxq_resources.store.files import Store
from ctxq_resources.store.packs import PackedPart, load_pack


def sample_name(sample: int) -> str:
    """Names one sample's part in a pack's index."""
    return f"{TARGET} {sample}" if sample else TARGET


@dataclass(frozen=True)
class TargetPack:
    parts: list[PackedPart]  # one for each sample that has any answer

    @classmethod
    def load(cls, store: Store, index_file: str) -> TargetPack:
        index = load_pack(store, index_file)
        parts = [index[sample_name(sample)] for sample in range(len(index))]
        return cls([part for part in parts if part.files] or parts[:1])

    @property
    def counts(self) -> np.ndarray:
        """Counts each cell's samples that have an answer: (contexts, queries)."""
        return np.sum([part.valid for part in self.parts], axis=0)

    @property
    def valid(self) -> np.ndarray:
        """Says which cells have a target: (contexts, queries)."""
        return self.counts > 0

    def samples(self, store: Store, layer: int) -> np.ndarray:
        """Returns (samples, contexts, queries, hidden), which is NaN where a sample has no answer."""
        return np.stack([part.layer(store, layer) for part in self.parts])

    def layer(self, store: Store, layer: int) -> np.ndarray:
        """Returns the mean of each cell's samples: (contexts, queries, hidden), which is NaN at missing cells."""
        if len(self.parts) == 1:
            return self.parts[0].layer(store, layer)
        total = sum(np.where(part.valid[..., None], part.layer(store, layer), 0) for part in self.parts)
        return total / np.where(self.valid, self.counts, np.nan).astype(np.float32)[..., None]
