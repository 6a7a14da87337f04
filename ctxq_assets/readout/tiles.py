"""Cut a fold's overlapping rectangles into disjoint tiles, so that a draw reads each cell's target once.

Contexts that lie in the same rectangles form a band, and so do queries. A tile is one band of each.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

from ctxq_assets.readout.features import PADDING, Features
from ctxq_assets.readout.splits import Cells, Layout


@dataclass(frozen=True)
class Region:
    """One rectangle of each fold, such as its training set, with the coordinates that are wanted on it."""

    cells: Sequence[Cells]
    coordinates: Mapping[str, Tensor]


@dataclass(frozen=True)
class Place:
    """Where a tile lies in one of the regions that hold it."""

    region: int
    contexts: slice
    queries: slice
    cell_columns: int  # how many columns of per-cell parts that region has


@dataclass(frozen=True)
class Tile:
    positions: Tensor  # as in `Features`: (folds, contexts, queries)
    places: list[Place]
    stack: Tensor  # the per-cell parts of all its regions, one above another: (folds, columns, cells)


class Tiling:
    """The tiles of some regions.

    Attributes:
        features: one for each region.
        effects: for each region that is treated roughly, the `additive_effects` that stand for its per-cell parts.
        rough_kinds: the kinds of part whose products cover only the first outputs in those regions.
    """

    def __init__(self, layout: Layout, regions: Sequence[Region], dtype: torch.dtype) -> None:
        contexts = _Bands([[cells.contexts for cells in region.cells] for region in regions], len(layout.family))
        queries = _Bands([[cells.queries for cells in region.cells] for region in regions], len(layout.group))
        self.features = [
            Features(layout, contexts.members[index], queries.members[index], region.coordinates)
            for index, region in enumerate(regions)
        ]
        self.dtype, self._bands = dtype, list(product(contexts.spans, queries.spans))
        self.effects: dict[int, tuple[Tensor, Tensor]] = {}
        self.rough_kinds: Collection[str] = ()
        self.tiles = self._cut()

    def rough(self, regions: Iterable[int], kinds: Collection[str]) -> Tiling:
        """Returns a tiling whose tiles leave out the per-cell parts of these regions."""
        rough = copy(self)
        rough.effects = {index: self.features[index].additive_effects() for index in regions}
        rough.rough_kinds, rough.tiles = kinds, rough._cut()
        return rough

    def _cut(self) -> list[Tile]:
        return [self._tile(rows, columns) for rows, columns in self._bands if rows.keys() & columns.keys()]

    def _tile(self, rows: Mapping[int, slice], columns: Mapping[int, slice]) -> Tile:
        places, pieces = [], []
        for index in sorted(rows.keys() & columns.keys()):
            features = self.features[index]
            positions = features.positions[:, rows[index], columns[index]]
            if "cell" in features.stacks and index not in self.effects:
                pieces.append(features.stacks["cell"][:, rows[index], columns[index]])
            else:
                pieces.append(positions.new_zeros(*positions.shape, 0, dtype=self.dtype))
            places.append(Place(index, rows[index], columns[index], pieces[-1].shape[3]))
        return Tile(positions.contiguous(), places, torch.cat(pieces, 3).flatten(1, 2).mT.to(self.dtype).contiguous())


class _Bands:
    """One axis of the regions. `members` is given by region, then by fold.

    Attributes:
        members: for each region, its members band by band, with each band padded alike in all folds: (folds, count).
        spans: for each band, where it lies in each region that holds it.
    """

    def __init__(self, members: Sequence[Sequence[np.ndarray]], size: int) -> None:
        regions_of = np.zeros((len(members[0]), size), dtype=int)  # a bit for each region
        for region, by_fold in enumerate(members):
            for fold, own in enumerate(by_fold):
                regions_of[fold, own] |= 1 << region
        self.members = [regions_of[:, :0]] * len(members)
        self.spans: list[dict[int, slice]] = []
        for bits in np.unique(regions_of[regions_of > 0]):
            inside = regions_of == bits
            order = np.argsort(~inside, axis=1, kind="stable")[:, : inside.sum(1).max()]
            band = np.where(np.take_along_axis(inside, order, 1), order, PADDING)
            spans = {}
            for region, earlier in enumerate(self.members):
                if bits >> region & 1:
                    spans[region] = slice(earlier.shape[1], earlier.shape[1] + band.shape[1])
                    self.members[region] = np.hstack([earlier, band])
            self.spans.append(spans)
