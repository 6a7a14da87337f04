"""All that a ridge needs from permuted targets: their products with the features, and their sums."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ctxq_assets.readout.splits import Cells, Layout

GATHERED_VALUES = {"cpu": 2**21, "cuda": 2**27}  # on a CPU, the buffer stays in cache


def permute_cells(layout: Layout, count: int, seed: int) -> np.ndarray:
    """(count, valid cells): cell i takes cell [d, i]'s target. A transfer test permutes each grid alone."""
    in_transfer = np.nonzero(layout.valid)[1] >= layout.valid.shape[1] - layout.transfer_queries
    order = np.empty((count, len(in_transfer)), dtype=np.int32)
    rng = np.random.default_rng(seed)
    for members in (np.flatnonzero(~in_transfer), np.flatnonzero(in_transfer)):
        order[:, members] = rng.permuted(np.tile(members.astype(np.int32), (count, 1)), axis=1)
    return order


def source_grid(layout: Layout, permutations: np.ndarray | None, device: torch.device) -> Tensor:
    """(contexts, queries, draws): the flat position that each cell's target comes from. None is no shuffle.

    Missing cells point at themselves, where the targets are zero.
    """
    draws = 1 if permutations is None else len(permutations)
    sources = np.repeat(np.arange(layout.valid.size, dtype=np.int32)[:, None], draws, 1)
    if permutations is not None:
        cells = np.flatnonzero(layout.valid).astype(np.int32)
        sources[cells] = cells[permutations.T]
    return torch.from_numpy(sources).view(*layout.valid.shape, -1).to(device)


class Features:
    """Several parts' coordinates on one rectangle, stacked by what a row stands for."""

    def __init__(self, layout: Layout, cells: Cells, coordinates: Sequence[Tensor], dtype: torch.dtype) -> None:
        self.cells, self.rank = cells, coordinates[0].shape[2]
        device = coordinates[0].device
        self.valid = torch.from_numpy(layout.valid[cells.index]).to(device)
        self.count = layout.count(cells)
        contexts, queries = (torch.from_numpy(index).to(device) for index in (cells.contexts, cells.queries))
        self.positions = (contexts[:, None] * layout.valid.shape[1] + queries).flatten()
        self.stacks: dict[str, tuple[list[int], Tensor]] = {}
        self.rows = torch.empty(len(coordinates), *self.valid.shape, self.rank, dtype=torch.float64, device=device)
        kinds = ["context" if c.shape[1] == 1 else "query" if c.shape[0] == 1 else "cell" for c in coordinates]
        for kind, rows in {"context": contexts, "query": queries, "cell": self.positions}.items():
            if members := [i for i, other in enumerate(kinds) if other == kind]:
                stack = torch.stack([coordinates[i].flatten(0, 1) for i in members]).index_select(1, rows)
                self.stacks[kind] = members, stack.mT.flatten(0, 1).to(dtype).contiguous()
                shape = 1 if kind == "query" else len(contexts), 1 if kind == "context" else len(queries)
                self.rows[members] = stack.double().view(len(members), *shape, self.rank)
        if self.count < self.valid.numel():
            self.rows *= self.valid[..., None]
        self.rows = self.rows.flatten(1, 2)  # (parts, cells, rank)


@dataclass(frozen=True)
class Sums:
    products: Tensor  # XᵀY: (parts, rank, draws, outputs)
    total: Tensor  # Σy: (draws, outputs)


class Draws:
    """A batch of permutations of one fold's reduced targets."""

    def __init__(self, targets: Tensor, sources: Tensor, buffer: Tensor) -> None:
        self.targets, self.sources, self.buffer = targets.flatten(0, 1), sources.flatten(0, 1), buffer
        self.norms = self.targets.square().sum(1)
        self.count = sources.shape[2]

    @classmethod
    def batches(cls, targets: Tensor, sources: Tensor, size: int) -> Iterator["Draws"]:
        wanted = min(GATHERED_VALUES[targets.device.type], targets.numel() * size)
        buffer = targets.new_empty(max(wanted, targets.numel()))
        for batch in sources.split(size, 2):
            yield cls(targets, batch.contiguous(), buffer)

    def rows(self, features: Features, draws: Tensor) -> Tensor:
        """Some draws' centred targets, zero at missing cells: (draws, cells, outputs), float64."""
        rows = self.targets[self.sources[:, draws][features.positions].T].double()
        return (rows - rows.sum(1, keepdim=True) / features.count) * features.valid.view(-1, 1)

    def row_norms(self, features: Features) -> Tensor:
        """Squared norms of the uncentred targets: (cells, draws)."""
        sources = self.sources.index_select(0, features.positions)
        return self.norms.index_select(0, sources.flatten()).view(sources.shape)

    def sums(self, features: Features) -> Sums:
        """Parts with a row a context or a query need only group sums; the others share one product."""
        sources = self.sources.index_select(0, features.positions)
        (contexts, queries), outputs = features.valid.shape, self.targets.shape[1]
        step = len(self.buffer) // (len(sources) * outputs)
        per_cell = features.stacks.get("cell")
        heights = {"context": contexts, "query": queries, "cell": len(per_cell[1]) if per_cell else 0}
        joined = {kind: self.targets.new_empty(height, self.count * outputs) for kind, height in heights.items()}
        for start in range(0, self.count, step):
            chunk, columns = (
                sources[:, start : start + step],
                slice(start * outputs, (start + step) * outputs),
            )
            rows = self.buffer[: chunk.numel() * outputs].view(-1, outputs)
            torch.index_select(self.targets, 0, chunk.flatten(), out=rows)
            grid = rows.view(contexts, queries, -1)
            joined["context"][:, columns] = grid.sum(1)
            joined["query"][:, columns] = (rows.new_ones(contexts) @ grid.flatten(1)).view(queries, -1)
            if per_cell:
                joined["cell"][:, columns] = (grid.flatten(0, 1).T @ per_cell[1].T).T
        products = self.targets.new_empty(len(features.rows), features.rank, self.count, outputs)
        for kind, (members, stack) in features.stacks.items():
            product = joined[kind] if kind == "cell" else stack @ joined[kind]
            products[members] = product.view(len(members), *products.shape[1:])
        return Sums(products, joined["context"].sum(0).view(self.count, outputs))
