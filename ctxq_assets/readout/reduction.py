"""Centre, standardise and project one array for many training sets, each from its own cells alone."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ctxq_assets.readout.parallel import default_device, each
from ctxq_assets.readout.pca import principal_axes
from ctxq_assets.readout.splits import Cells, Layout

CONSTANT = 1e-6  # a dimension whose deviation is at most this share of its mean contributes nothing
SKETCH_ROWS = 64


@dataclass(frozen=True)
class Basis:
    """coordinates = ((x - mean) * scale) @ axes, all float64."""

    mean: Tensor  # (width,)
    scale: Tensor  # (width,)
    axes: Tensor  # (width, rank)

    def project(self, rows: Tensor) -> Tensor:
        return ((rows.double() - self.mean) * self.scale) @ self.axes


def _scale(mean: Tensor, variance: Tensor, standardise: bool) -> Tensor:
    if not standardise:
        return torch.ones_like(mean)
    deviation = variance.sqrt()
    return torch.where(deviation > CONSTANT * mean.abs(), 1 / deviation, 0)


def _clamped(rank: int, rows: int, width: int) -> int:
    """Returns `rank`, or the number of axes that so many centred rows can span, if that is less."""
    return max(1, min(rank, rows - 1, width))


class AxisRows:
    """A part with one row a context or one a query, weighted by its valid training cells."""

    def __init__(self, values: np.ndarray, layout: Layout, rank: int, standardise: bool = True) -> None:
        self.layout, self.rank, self.shape, self.standardise = layout, rank, values.shape[:2], standardise
        self.rows = torch.tensor(values).flatten(0, 1).nan_to_num().to(default_device(), torch.float64)
        self.known: dict[bytes, Tensor] = {}

    def _weights(self, train: Cells) -> np.ndarray:
        counts = self.layout.mask(train).sum(1 if self.shape[1] == 1 else 0)
        return counts / counts.sum()

    def basis(self, train: Cells) -> Basis:
        weights = torch.from_numpy(self._weights(train)).to(self.rows)
        mean = weights @ self.rows
        centred = ((self.rows - mean) * weights.sqrt()[:, None])[weights > 0]
        scale = _scale(mean, centred.square().sum(0), self.standardise)
        rank = _clamped(self.rank, *centred.shape)
        return Basis(mean, scale, principal_axes([centred], scale, rank, lambda: centred))

    def coordinates(self, train: Cells) -> Tensor:
        key = self._weights(train).tobytes()  # on a complete grid, many training sets weigh the rows alike
        if key not in self.known:
            self.known[key] = self.basis(train).project(self.rows).float().view(*self.shape, -1)
        return self.known[key]


class CellRows:
    """A part with one row a cell, sorted into blocks that a training set takes whole.

    Each block is centred on its own mean once. A training set then costs no copy, and held-out blocks
    cannot reach its basis, even through rounding.
    """

    def __init__(
        self,
        values: np.ndarray,
        layout: Layout,
        rank: int,
        standardise: bool,
        blocks: np.ndarray | None = None,
    ) -> None:
        self.values, self.layout, self.rank, self.standardise = values, layout, rank, standardise
        if blocks is None:
            blocks = layout.query_fold * (layout.family_fold.max() + 1) + layout.family_fold[:, None]
        cells = np.flatnonzero(layout.valid)
        self.cells = cells[np.argsort(blocks.ravel()[cells], kind="stable")]
        _, self.starts, self.block_of, self.sizes = np.unique(
            blocks.ravel()[self.cells], return_index=True, return_inverse=True, return_counts=True
        )
        device, width = default_device(), values.shape[2]
        self.rows = torch.empty(len(cells), width, device=device)
        self.means = torch.empty(len(self.sizes), width, device=device, dtype=torch.float64)
        self.squares = torch.empty_like(self.means)
        self.marginals: list[list[tuple[np.ndarray, Tensor]]] = []
        for block, (start, size) in enumerate(zip(self.starts, self.sizes)):
            where = np.divmod(self.cells[start : start + size], layout.valid.shape[1])
            rows = torch.from_numpy(values[where]).to(device, torch.float64)
            self.means[block] = rows.mean(0)
            self.rows[start : start + size] = rows.sub_(self.means[block])
            self.squares[block] = rows.square_().sum(0)
            self.marginals.append([_sums_by(labels, self.rows[start : start + size]) for labels in where])

    def basis(self, train: Cells) -> Basis:
        mask = self.layout.mask(train)
        inside = mask.ravel()[self.cells]
        chosen = inside[self.starts]
        if (inside != chosen[self.block_of]).any():
            return CellRows(self.values, self.layout, self.rank, self.standardise, mask).basis(train)
        sizes = torch.from_numpy(self.sizes[chosen]).to(self.means)
        means = self.means[chosen]
        mean = sizes @ means / sizes.sum()
        between = (means - mean) * sizes.sqrt()[:, None]
        variance = (self.squares[chosen].sum(0) + between.square().sum(0)) / sizes.sum()
        scale = _scale(mean, variance, self.standardise)
        runs = np.flatnonzero(np.diff(inside, prepend=False, append=False)).reshape(-1, 2)
        pieces = [*(self.rows[start:stop] for start, stop in runs), between]
        rank = _clamped(self.rank, int(inside.sum()), len(scale))
        axes = principal_axes(pieces, scale, rank, lambda: self._sketch(mask, chosen, between))
        return Basis(mean, scale, axes)

    def _sketch(self, mask: np.ndarray, chosen: np.ndarray, between: Tensor) -> Tensor:
        """Context and query means hold most of the variance; a few whole rows stand for the rest."""
        stack = [between.float()]
        for axis in range(2):
            counts = mask.sum(1 - axis)
            sums = self.rows.new_zeros(len(counts), self.rows.shape[1])
            for block in np.flatnonzero(chosen):
                labels, block_sums = self.marginals[block][axis]
                sums.index_add_(0, torch.from_numpy(labels).to(sums.device), block_sums)
            stack.append(sums[counts > 0] / torch.from_numpy(counts[counts > 0, None]).to(sums).sqrt())
        inside = np.flatnonzero(chosen[self.block_of])
        sample = np.random.default_rng(0).permutation(inside)[:SKETCH_ROWS]
        return torch.cat([*stack, self.rows[sample] * (0.1 * len(inside) / len(sample)) ** 0.5])

    def coordinates(self, train: Cells) -> Tensor:
        return self.project(self.basis(train))

    def project(self, basis: Basis) -> Tensor:
        """Returns every cell's coordinates, (contexts, queries, rank), zero at missing cells."""
        within = self.rows @ (basis.axes * basis.scale[:, None]).float()
        grid = within.new_zeros(self.layout.valid.size, within.shape[1])
        grid[self.cells] = within + basis.project(self.means).float()[self.block_of]
        return grid.view(*self.layout.valid.shape, -1)

    def distances(self, mean: Tensor, cells: Cells) -> np.ndarray:
        """Returns the squared distances of a rectangle's unreduced rows from `mean`."""
        rows = torch.from_numpy(self.values[cells.index]).to(mean)
        return np.where(self.layout.valid[cells.index], (rows - mean).square_().sum(2).cpu().numpy(), 0)


def _sums_by(labels: np.ndarray, rows: Tensor) -> tuple[np.ndarray, Tensor]:
    distinct, position = np.unique(labels, return_inverse=True)
    sums = rows.new_zeros(len(distinct), rows.shape[1])
    return distinct, sums.index_add_(0, torch.from_numpy(position).to(rows.device), rows)


def feature_rows(values: np.ndarray, layout: Layout, rank: int) -> AxisRows | CellRows:
    if 1 in values.shape[:2]:
        return AxisRows(values, layout, rank)
    return CellRows(values, layout, rank, standardise=True)


def reduce_feature(values: np.ndarray, layout: Layout, rank: int, sets: Iterable[Cells]) -> dict[str, Tensor]:
    """Returns a part's coordinates, (contexts or 1, queries or 1, rank), by the key of each training set."""
    rows = feature_rows(values, layout, rank)
    distinct = {train.key: train for train in sets}
    return dict(zip(distinct, each(rows.coordinates, distinct.values())))
