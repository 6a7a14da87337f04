"""The principal components of a large per-cell part, on training sets that take whole blocks of its cells."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ctxq_assets.readout.basis import Basis, clamped, scale_of
from ctxq_assets.readout.parallel import default_device, each
from ctxq_assets.readout.pca import iterated_components, strongest_rows
from ctxq_resources.products import product

SKETCHED_INTERACTION = 11  # rows of the sketch for each axis, over all blocks


@dataclass(frozen=True)
class _Block:
    """What a sketch needs of one block's centred rows."""

    margins: list[tuple[np.ndarray, Tensor]]  # its contexts with their sums, then its queries with theirs
    interaction: Tensor  # a few rows that stand for what those leave


class Blocks:
    """Each block is centred on its own mean once.

    A training set then costs no copy, and held-out blocks cannot reach its basis, even through rounding.

    Args:
        values: (contexts, queries, width).
        labels: each cell's block, (contexts, queries).
    """

    def __init__(self, values: np.ndarray, valid: np.ndarray, labels: np.ndarray, rank: int, standardise: bool) -> None:
        self.shape, self.rank, self.standardise = valid.shape, rank, standardise
        cells = np.flatnonzero(valid)
        self.cells = cells[np.argsort(labels.ravel()[cells], kind="stable")]
        _, self.starts, self.block_of, self.sizes = np.unique(
            labels.ravel()[self.cells], return_index=True, return_inverse=True, return_counts=True
        )
        self.rows = torch.empty(len(cells), values.shape[2], device=default_device())
        self.means = self.rows.new_empty(len(self.sizes), values.shape[2], dtype=torch.float64)
        self.squares = torch.empty_like(self.means)
        self.blocks = each(lambda block: self._take_in(values, block), range(len(self.sizes)))

    def divides(self, mask: np.ndarray) -> bool:
        """Says whether these cells take only a part of some block."""
        inside = mask.ravel()[self.cells]
        return bool((inside != inside[self.starts][self.block_of]).any())

    def reduce(self, train: np.ndarray, wanted: np.ndarray) -> tuple[Basis, Tensor]:
        """Takes two masks, and returns the basis with the coordinates of both: (cells, rank), and zero elsewhere."""
        inside = train.ravel()[self.cells]
        chosen = inside[self.starts]
        sizes, means = torch.from_numpy(self.sizes[chosen]).to(self.means), self.means[chosen]
        mean = sizes @ means / sizes.sum()
        between = (means - mean) * sizes.sqrt()[:, None]
        variance = (self.squares[chosen].sum(0) + between.square().sum(0)) / sizes.sum()
        scale = scale_of(mean, variance, self.standardise)
        rank = clamped(self.rank, int(inside.sum()), len(scale))
        sketch = torch.cat([between.float(), self._sketch(train, chosen)])
        found = iterated_components([*self._runs(inside), between], scale, rank, sketch)
        basis = Basis(mean, scale, found.axes)

        others = wanted.ravel()[self.cells] & ~inside
        scaled = (basis.axes * scale[:, None]).float()
        within = torch.cat(
            [found.scores[: inside.sum()].float(), *(product(run, scaled) for run in self._runs(others))]
        )
        order = np.concatenate([np.flatnonzero(inside), np.flatnonzero(others)])
        coordinates = within.new_zeros(train.size, rank)
        coordinates[self.cells[order]] = within + basis.project(self.means).float()[self.block_of[order]]
        return basis, coordinates

    def _take_in(self, values: np.ndarray, block: int) -> _Block:
        span = slice(self.starts[block], self.starts[block] + self.sizes[block])
        where = np.divmod(self.cells[span], self.shape[1])
        given = torch.from_numpy(values[where]).to(self.rows.device)
        # Less one of their own, the rows are small enough for float32 to find their mean.
        rows = self.rows[span].copy_(given - given[0])
        shift = rows.mean(0)
        self.means[block] = given[0].double() + shift
        self.squares[block] = rows.sub_(shift).square().sum(0)

        margins, rest = [], rows.clone()
        for labels in where:
            distinct, position, counts = np.unique(labels, return_inverse=True, return_counts=True)
            index = torch.from_numpy(position).to(rows.device)
            sums = rows.new_zeros(len(distinct), rows.shape[1]).index_add_(0, index, rows)
            margins.append((distinct, sums))
            rest -= (sums / torch.from_numpy(counts[:, None]).to(sums)).index_select(0, index)
        scale = scale_of(self.means[block], self.squares[block] / len(rows), self.standardise).float()
        count = -(-SKETCHED_INTERACTION * self.rank * len(rows) // len(self.rows))
        return _Block(margins, strongest_rows(rest.mul_(scale), count) / scale.where(scale > 0, 1))

    def _runs(self, chosen: np.ndarray) -> list[Tensor]:
        """Returns the chosen rows, as views of those that are next to each other."""
        ends = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).reshape(-1, 2)
        return [self.rows[start:stop] for start, stop in ends]

    def _sketch(self, mask: np.ndarray, chosen: np.ndarray) -> Tensor:
        """Returns a few rows with roughly the scatter within the chosen blocks."""
        blocks = [self.blocks[block] for block in np.flatnonzero(chosen)]
        stack = [block.interaction for block in blocks]
        for axis in range(2):
            counts = mask.sum(1 - axis)
            place = np.cumsum(counts > 0) - 1
            sums = self.rows.new_zeros(place[-1] + 1, self.rows.shape[1])
            for block in blocks:
                labels, block_sums = block.margins[axis]
                sums.index_add_(0, torch.from_numpy(place[labels]).to(sums.device), block_sums)
            stack.append(sums.div_(torch.from_numpy(counts[counts > 0, None]).to(sums).sqrt()))
        return torch.cat(stack)
