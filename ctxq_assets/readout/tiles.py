"""Cut a fold's overlapping rectangles into disjoint tiles, so that a draw reads each cell's target once.

Contexts that lie in the same rectangles form a band, and so do queries. A tile is one band of each.
"""

from collections.abc import Mapping, Sequence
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
    """`features` has an entry for each region."""

    def __init__(self, layout: Layout, regions: Sequence[Region], dtype: torch.dtype) -> None:
        contexts = _Bands([[cells.contexts for cells in region.cells] for region in regions], len(layout.family))
        queries = _Bands([[cells.queries for cells in region.cells] for region in regions], len(layout.group))
        self.features = [
            Features(layout, contexts.members[index], queries.members[index], region.coordinates)
            for index, region in enumerate(regions)
        ]
        self.tiles = []
        for rows, columns in product(contexts.spans, queries.spans):
            if shared := sorted(rows.keys() & columns.keys()):
                self.tiles.append(self._tile([(index, rows[index], columns[index]) for index in shared], dtype))

    def _tile(self, spans: Sequence[tuple[int, slice, slice]], dtype: torch.dtype) -> Tile:
        places, pieces = [], []
        for index, rows, columns in spans:
            features = self.features[index]
            positions = features.positions[:, rows, columns]
            if "cell" in features.stacks:
                pieces.append(features.stacks["cell"][:, rows, columns])
            else:
                pieces.append(positions.new_zeros(*positions.shape, 0, dtype=dtype))
            places.append(Place(index, rows, columns, pieces[-1].shape[3]))
        return Tile(positions.contiguous(), places, torch.cat(pieces, 3).flatten(1, 2).mT.to(dtype))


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
