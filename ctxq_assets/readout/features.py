"""Several parts' coordinates on one rectangle of cells, for each fold of a batch."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ctxq_assets.readout.arms import Design
from ctxq_assets.readout.rectangle import paired
from ctxq_assets.readout.splits import Layout

PADDING = -1  # in place of a context or a query, where a fold has fewer than another of its batch


def kind_of(coordinates: Tensor) -> str:
    """Says what one row of a part stands for. `coordinates` is (..., contexts or 1, queries or 1, columns)."""
    if coordinates.shape[-2] == 1:
        return "context"
    return "query" if coordinates.shape[-3] == 1 else "cell"


def stacked(by_fold: Sequence[Tensor]) -> Tensor:
    """Stacks grids of coordinates, and pads the narrower ones with columns of zeros."""
    if len({grid.shape[-1] for grid in by_fold}) == 1:
        return torch.stack(list(by_fold))
    return pad_sequence([grid.movedim(-1, 0) for grid in by_fold], batch_first=True).movedim(1, -1)


class Features:
    """Every tensor has the folds as its first axis.

    Args:
        contexts, queries: the rectangle's rows and columns in the whole grid, (folds, count).
        coordinates: by part, on the whole grid: (folds, contexts or 1, queries or 1, columns).

    Attributes:
        valid: 1 at the cells that have a target, (folds, contexts, queries).
        positions: each cell's flat position in the whole grid. That of a missing cell is one past the end.
        stacks: by kind, the columns of its parts side by side, with no row repeated. Missing cells' are zero.
        places: by part, its kind and where its columns are in that stack.
    """

    def __init__(
        self, layout: Layout, contexts: np.ndarray, queries: np.ndarray, coordinates: Mapping[str, Tensor]
    ) -> None:
        device = next(iter(coordinates.values())).device
        rows, columns = contexts[:, :, None], queries[:, None]
        valid = layout.valid[rows, columns] & (rows != PADDING) & (columns != PADDING)
        positions = np.where(valid, rows * layout.valid.shape[1] + columns, layout.valid.size)
        self.is_complete = bool((valid == (rows != PADDING) & (columns != PADDING)).all())
        self.valid = torch.from_numpy(valid).to(device, torch.float64)
        self.positions = torch.from_numpy(positions).to(device)
        self.count = self.valid.sum((1, 2))

        wanted = {"context": rows, "query": columns, "cell": positions}
        self.stacks: dict[str, Tensor] = {}
        self.places: dict[str, tuple[str, slice]] = {}
        for kind, index in wanted.items():
            pieces, end = [], 0
            for part, values in coordinates.items():
                if kind_of(values) == kind:
                    self.places[part] = kind, slice(end, end + values.shape[3])
                    end += values.shape[3]
                    pieces.append(values)
            if pieces:
                self.stacks[kind] = _take(pieces, index)
        if "cell" in self.stacks and not valid.all():
            self.stacks["cell"] *= self.valid[..., None]
        self._grams: dict[tuple[str, str], Tensor] = {}

    def values(self, part: str) -> Tensor:
        """Returns a part's coordinates in float64: (folds, contexts or 1, queries or 1, columns)."""
        kind, columns = self.places[part]
        return self._precise[kind][..., columns]

    def gram(self, left: Design, right: Design) -> Tensor:
        """Returns AᵀB over the cells, for the rows A and B of two designs."""
        return torch.cat([torch.cat([self._gram(a, b) for b in right], 2) for a in left], 1)

    def squares(self, design: Design) -> Tensor:
        """Returns the sum of squares of each of a design's columns: (folds, columns)."""
        return torch.cat([self._squares[kind][:, columns] for kind, columns in map(self.places.__getitem__, design)], 1)

    def additive_effects(self) -> tuple[Tensor, Tensor]:
        """Returns the per-cell parts' mean for each context, and each query's mean of what that leaves.

        They are (folds, contexts, columns) and (folds, queries, columns).
        """
        stack = self.stacks["cell"]
        valid = self.valid[..., None].to(stack)
        by_context = stack.sum(2) / valid.sum(2).clamp(min=1)
        return by_context, (stack - by_context[:, :, None] * valid).sum(1) / valid.sum(1).clamp(min=1)

    @cached_property
    def sums(self) -> dict[str, Tensor]:
        """By kind, the sum of each column over the cells: (folds, columns)."""
        return {kind: self._summed(kind, stack) for kind, stack in self._precise.items()}

    @cached_property
    def _squares(self) -> dict[str, Tensor]:
        return {kind: self._summed(kind, stack.square()) for kind, stack in self._precise.items()}

    @cached_property
    def _precise(self) -> dict[str, Tensor]:
        return {kind: stack.double() for kind, stack in self.stacks.items()}

    def _summed(self, kind: str, stack: Tensor) -> Tensor:
        cells_in_a_row = {"context": self.valid.sum(2), "query": self.valid.sum(1), "cell": self.valid.flatten(1)}
        return (cells_in_a_row[kind][:, None] @ stack.flatten(1, 2))[:, 0]

    def _gram(self, left: str, right: str) -> Tensor:
        if (right, left) in self._grams:
            return self._grams[right, left].mT
        if (left, right) not in self._grams:
            a, b = paired(self.values(left), self.values(right), self.valid)
            self._grams[left, right] = a.mT @ b
        return self._grams[left, right]


def _take(grids: Sequence[Tensor], index: np.ndarray) -> Tensor:
    """Returns the grids' rows at each fold's flat `index`, side by side. One that is out of range takes any row."""
    folds, size = len(index), grids[0].shape[1] * grids[0].shape[2]
    flat = index % size + size * np.arange(folds)[:, None, None]
    on_device = torch.from_numpy(flat.ravel()).to(grids[0].device)
    return torch.cat([grid.flatten(0, 2).index_select(0, on_device) for grid in grids], 1).view(*index.shape, -1)
