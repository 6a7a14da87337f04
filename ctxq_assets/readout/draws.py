"""All that a ridge needs from permuted targets: their products with the features, and their sums."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ctxq_assets.readout.features import Features
from ctxq_assets.readout.permutations import Permutations
from ctxq_assets.readout.splits import Fold
from ctxq_assets.readout.tiles import Tile, Tiling
from ctxq_resources.products import product

FILLING_SWEEPS = 4
ROUGH_OUTPUTS = 16  # all that rough products cover
GATHERED_VALUES = {"cpu": 2**20, "cuda": 2**27}  # at once, so that they are still in cache when they are multiplied


@dataclass(frozen=True)
class Sums:
    """The sums over one region."""

    products: dict[str, Tensor]  # XᵀY, by the kind of the parts in X: (folds, columns, draws, outputs)
    total: Tensor  # Σy: (folds, draws, outputs)


@dataclass(frozen=True)
class Draws:
    """Some draws of rearranged targets, for a batch of folds. They are held as indices into a table of grids.

    Each grid has a row for each cell and then a row of zeros, which missing cells take.
    """

    table: Tensor  # (grids x (cells + 1), outputs)
    norms: Tensor  # each row's squared length
    sources: Tensor  # (cells + 1, draws): the row of a grid that each cell takes
    starts: Tensor  # (folds, draws): where that grid starts in the table

    @classmethod
    def observed(cls, targets: Tensor) -> Draws:
        """Returns the one draw that moves nothing. `targets` is (folds, contexts, queries, outputs)."""
        grids = torch.nn.functional.pad(targets.flatten(1, 2), (0, 0, 0, 1))
        sources, folds = (torch.arange(size, device=grids.device)[:, None] for size in grids.shape[1::-1])
        return cls(grids.flatten(0, 1), grids.square().sum(2).flatten(), sources, folds * len(sources))

    @property
    def count(self) -> int:
        return self.sources.shape[1]

    def at(self, positions: Tensor) -> Tensor:
        """Returns the targets at some positions, (folds, ...), of the grid: (folds, ..., draws, outputs)."""
        return self.table.index_select(0, self._indices(positions).flatten()).view(*positions.shape, self.count, -1)

    def row_norms(self, features: Features) -> Tensor:
        """Returns the squared lengths of the uncentred targets: (folds, cells, draws)."""
        indices = self._indices(features.positions)
        return self.norms.index_select(0, indices.flatten()).view_as(indices)

    def centred(self, features: Features, fold: int, draws: Tensor) -> Tensor:
        """Returns some draws' centred targets in one fold, zero at missing cells: (draws, cells, outputs), float64."""
        indices = (self.sources[:, draws][features.positions[fold].flatten()] + self.starts[fold, draws]).T
        rows = self.table.index_select(0, indices.flatten()).view(*indices.shape, -1).double()
        mean = _summed_down(rows) / features.count[fold]
        return rows.addcmul_(features.valid[fold].reshape(-1, 1), mean, value=-1)

    def sums(self, tiling: Tiling) -> list[Sums]:
        """Returns each region's sums. Parts with a row a context or a query need only the targets' margins."""
        by_context, by_query = [], []
        for region, features in enumerate(tiling.features):
            (folds, contexts, queries), outputs = features.valid.shape, self.table.shape[1]
            by_context.append(self.table.new_zeros(folds, contexts, self.count, outputs))
            if region in tiling.effects and "query" in tiling.rough_kinds:
                outputs = min(outputs, ROUGH_OUTPUTS)
            by_query.append(self.table.new_zeros(folds, queries, self.count, outputs))
        by_cell: dict[int, Tensor] = {}
        for tile in tiling.tiles:
            context_sums, query_sums, products = self._over(tile)
            for place, piece in zip(tile.places, products.split([place.cell_columns for place in tile.places], 1)):
                by_context[place.region][:, place.contexts].add_(context_sums)
                by_query[place.region][:, place.queries].add_(query_sums[..., : by_query[place.region].shape[3]])
                if place.cell_columns:
                    by_cell[place.region] = by_cell[place.region].add_(piece) if place.region in by_cell else piece

        sums = []
        for region, features in enumerate(tiling.features):
            margins = {"context": by_context[region], "query": by_query[region]}
            by_kind = {
                kind: _times(stack.flatten(1, 2), margins[kind])
                for kind, stack in features.stacks.items()
                if kind in margins
            }
            if region in by_cell:
                by_kind["cell"] = by_cell[region]
            elif region in tiling.effects:
                rough = torch.cat([margin[..., :ROUGH_OUTPUTS] for margin in margins.values()], 1)
                by_kind["cell"] = _times(torch.cat(tiling.effects[region], 1), rough)
            sums.append(Sums(by_kind, by_context[region].sum(1)))
        return sums

    def _over(self, tile: Tile) -> list[Tensor]:
        """Returns a tile's sums for each context and each query, and XᵀY. Each is (folds, rows, draws, outputs)."""
        (folds, contexts, queries), outputs = tile.positions.shape, self.table.shape[1]
        gathers = -(-tile.positions.numel() * self.count * outputs // GATHERED_VALUES[self.table.device.type])
        found = []
        for indices in self._indices(tile.positions).tensor_split(min(gathers, self.count), 2):
            targets = self.table.index_select(0, indices.flatten())
            context_sums = _summed_down(targets.view(folds * contexts, queries, -1)).view(folds, contexts, -1)
            query_sums = _summed_down(targets.view(folds, contexts, -1)).view(folds, queries, -1)
            found.append((context_sums, query_sums, product(tile.stack, targets.view(folds, contexts * queries, -1))))
        joined = found[0] if len(found) == 1 else [torch.cat(pieces, 2) for pieces in zip(*found)]
        return [values.unflatten(2, (self.count, outputs)) for values in joined]

    def _indices(self, positions: Tensor) -> Tensor:
        """Returns the row of the table for each position: (folds, positions, draws)."""
        sources = self.sources.index_select(0, positions.flatten()).view(len(positions), -1, self.count)
        return sources.add_(self.starts[:, None])


def _times(features: Tensor, sums: Tensor) -> Tensor:
    """Returns XᵀY for features, (folds, rows, columns), and those rows' sums, (folds, rows, draws, outputs)."""
    return product(features.mT.to(sums), sums.flatten(2)).unflatten(2, sums.shape[2:])


def _summed_down(matrices: Tensor) -> Tensor:
    """Returns the sum of each matrix's rows. As a product, it is several times faster than `sum`."""
    return matrices.new_ones(len(matrices), 1, matrices.shape[1]) @ matrices


class PermutedTargets:
    """The targets in every fold's basis, and the draws that rearrange them."""

    def __init__(self, valid: np.ndarray, folds: Sequence[Fold], targets: Tensor, permutations: Permutations) -> None:
        self.permutations, self.bases = permutations, permutations.bases(folds)
        self.unmoved = Draws.observed(_centred_and_filled(targets, torch.from_numpy(valid).to(targets.device)))

    def batches(self, folds: Sequence[int], wanted: np.ndarray, size: int) -> Iterator[tuple[np.ndarray, Draws]]:
        """Yields the numbers of some of the wanted draws, and those draws as these folds see them."""
        table, norms, rows = self.unmoved.table, self.unmoved.norms, len(self.unmoved.sources)
        starts = (self.bases[folds] * rows).astype(np.int32)
        # Draws that share a basis go together, so that its rows stay in cache.
        order = wanted[np.argsort(starts[0, wanted], kind="stable")]
        for numbers in np.array_split(order, -(-len(order) // size)):
            sources = np.full((rows, len(numbers)), rows - 1, dtype=np.int32)
            sources[:-1] = self.permutations.sources(numbers)
            indices = (torch.from_numpy(index).to(table.device) for index in (sources, starts[:, numbers]))
            yield numbers, Draws(table, norms, *indices)


def _centred_and_filled(grids: Tensor, valid: Tensor) -> Tensor:
    """Centres grids, (folds, contexts, queries, outputs), and fills each missing cell from its row and column.

    Centring keeps each draw's mean small, which tightens the PRESS bound. A filled cell has its context's effect plus
    its query's. It is read when a draw moves a gap onto a cell that has features.
    """
    mean = grids.sum((1, 2), keepdim=True) / valid.sum()
    if valid.all():
        return grids - mean
    weights = valid.to(grids)
    in_row, in_column = weights.sum(1, keepdim=True), weights.sum(0)[:, None]
    row_sums, column_sums = grids.sum(2) - in_row * mean[:, 0], grids.sum(1) - in_column * mean[:, 0]
    by_query = torch.zeros_like(column_sums)
    for _ in range(FILLING_SWEEPS):
        by_context = (row_sums - weights @ by_query) / in_row.clamp(min=1)
        by_query = (column_sums - weights.T @ by_context) / in_column.clamp(min=1)
    contexts, queries = (~valid).nonzero().T
    filled = grids - mean
    filled[:, contexts, queries] = by_context[:, contexts] + by_query[:, queries]
    return filled
