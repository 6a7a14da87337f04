"""All that a ridge needs from permuted targets: their products with the features, and their sums."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ctxq_assets.readout.features import Features
from ctxq_assets.readout.permutations import Permutations
from ctxq_assets.readout.splits import Fold

GATHERED_VALUES = {"cpu": 2**21, "cuda": 2**27}  # on a CPU, the buffer stays in cache
FILLING_SWEEPS = 4


@dataclass(frozen=True)
class Sums:
    products: Tensor  # XᵀY: (columns, draws, outputs)
    total: Tensor  # Σy: (draws, outputs)


@dataclass(frozen=True)
class Draws:
    """A batch of rearranged targets, held as indices into a table of rows."""

    table: Tensor  # (rows, outputs)
    norms: Tensor  # each row's squared length
    sources: Tensor  # (cells of the whole grid, draws): the row that each cell takes. A missing cell's is zero
    buffer: Tensor

    @classmethod
    def observed(cls, targets: Tensor) -> "Draws":
        """Returns the one draw that moves nothing. `targets` is (contexts, queries, outputs)."""
        table = targets.flatten(0, 1)
        sources = torch.arange(len(table), device=table.device)[:, None]
        return cls(table, table.square().sum(1), sources, table.new_empty(table.numel()))

    @property
    def count(self) -> int:
        return self.sources.shape[1]

    def rows(self, features: Features, draws: Tensor) -> Tensor:
        """Returns some draws' centred targets, zero at missing cells: (draws, cells, outputs), float64."""
        rows = self.table[self.sources[:, draws][features.positions].T].double()
        return (rows - rows.sum(1, keepdim=True) / features.count) * features.valid.view(-1, 1)

    def row_norms(self, features: Features) -> Tensor:
        """Returns the squared lengths of the uncentred targets: (cells, draws)."""
        sources = self.sources.index_select(0, features.positions)
        return self.norms.index_select(0, sources.flatten()).view(sources.shape)

    def sums(self, features: Features) -> Sums:
        """Parts with a row a context or a query need only the targets' sums by row or column of the grid."""
        sources = self.sources.index_select(0, features.positions)
        (contexts, queries), outputs = features.valid.shape, self.table.shape[1]
        products = self.table.new_empty(features.rows.shape[1], self.count * outputs)
        products[-1] = 0
        margins = {
            "context": self.table.new_empty(contexts, self.count * outputs),
            "query": self.table.new_empty(queries, self.count * outputs),
        }
        step = len(self.buffer) // (len(sources) * outputs)
        for start in range(0, self.count, step):
            chunk = sources[:, start : start + step]
            span = slice(start * outputs, (start + step) * outputs)
            gathered = self.buffer[: chunk.numel() * outputs].view(-1, outputs)
            torch.index_select(self.table, 0, chunk.flatten(), out=gathered)
            grid = gathered.view(contexts, queries, -1)
            margins["context"][:, span] = grid.sum(1)
            margins["query"][:, span] = (grid.new_ones(contexts) @ grid.flatten(1)).view(queries, -1)
            if "cell" in features.stacks:
                columns, stack = features.stacks["cell"]
                products[columns, span] = (grid.flatten(0, 1).T @ stack.T).T
        for kind in margins.keys() & features.stacks.keys():
            columns, stack = features.stacks[kind]
            products[columns] = stack @ margins[kind]
        return Sums(products.view(-1, self.count, outputs), margins["context"].sum(0).view(self.count, outputs))


class PermutedTargets:
    """The targets in every fold's basis, and the draws that rearrange them."""

    def __init__(
        self, valid: np.ndarray, folds: Sequence[Fold], targets: Sequence[Tensor], permutations: Permutations
    ) -> None:
        self.valid, self.permutations, self.bases = valid, permutations, permutations.bases(folds)
        width = max(grid.shape[2] for grid in targets)
        self.table = targets[0].new_zeros(len(folds) * valid.size + 1, width)  # missing cells take the last row
        present = torch.from_numpy(valid).to(self.table.device)
        for rows, grid in zip(self.table.split(valid.size), targets):
            rows[:, : grid.shape[2]] = _centred_and_filled(grid, present).flatten(0, 1)
        self.norms = torch.linalg.vector_norm(self.table, dim=1).square()

    def batches(self, fold: int, size: int) -> Iterator[tuple[np.ndarray, Draws]]:
        """Yields the numbers of some draws, and those draws as one fold sees them."""
        one_draw = self.valid.size * self.table.shape[1]
        buffer = self.table.new_empty(max(one_draw, min(GATHERED_VALUES[self.table.device.type], one_draw * size)))
        # Draws that share a basis go together, so that its rows stay in cache.
        order = np.argsort(self.bases[fold], kind="stable")
        for numbers in np.split(order, range(size, len(order), size)):
            sources = self.permutations.sources(numbers) + (self.bases[fold, numbers] * self.valid.size).astype("i4")
            sources[~self.valid.ravel()] = len(self.table) - 1
            yield numbers, Draws(self.table, self.norms, torch.from_numpy(sources).to(self.table.device), buffer)


def _centred_and_filled(grid: Tensor, valid: Tensor) -> Tensor:
    """Centres a grid, and gives each missing cell its context's effect plus its query's.

    Centring keeps each draw's mean small, which tightens the PRESS bound. A filled cell is read when a draw moves a
    gap onto a cell that has features, and it keeps that cell like the rest of its row and column.
    """
    present = valid[..., None]
    grid = (grid - grid.sum((0, 1)) / valid.sum()) * present
    if valid.all():
        return grid
    by_query = torch.zeros_like(grid[:1])
    for _ in range(FILLING_SWEEPS):
        by_context = ((grid - by_query) * present).sum(1, keepdim=True) / present.sum(1, keepdim=True).clamp(min=1)
        by_query = ((grid - by_context) * present).sum(0, keepdim=True) / present.sum(0, keepdim=True).clamp(min=1)
    return torch.where(present, grid, by_context + by_query)
