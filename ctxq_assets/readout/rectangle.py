"""Sums of products over the valid cells of a rectangle, without copying a part's row to each of its cells."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ctxq_assets.readout.splits import Cells


def cut(values: Tensor, cells: Cells) -> Tensor:
    """Returns a rectangle of (contexts or 1, queries or 1, width). An axis of length 1 stays as it is."""
    contexts, queries = values.shape[:2]
    rows, columns = cells.index
    flat = (rows if contexts > 1 else np.zeros((1, 1), int)) * queries + (columns if queries > 1 else 0)
    return values.flatten(0, 1).index_select(0, torch.from_numpy(flat.ravel()).to(values.device)).view(*flat.shape, -1)


class Rectangle:
    """It holds arrays by name in float64, each less its centre. With no `centres`, those are its own means."""

    def __init__(
        self, arrays: Mapping[Any, Tensor], cells: Cells, valid: np.ndarray, centres: Mapping[Any, Tensor] | None
    ) -> None:
        first = next(iter(arrays.values()))
        self.valid = torch.from_numpy(valid[cells.index]).to(first.device, torch.float64)
        self.centres = dict(centres or {})
        self.arrays, is_complete = {}, valid[cells.index].all()
        for name, whole in arrays.items():
            values = cut(whole, cells).double()
            has_gaps = not is_complete and 1 not in values.shape[:2]
            if has_gaps:
                values *= self.valid[..., None]
            if centres is None:
                self.centres[name] = _summed_over_queries(values, self.valid).sum(0) / self.valid.sum()
            self.arrays[name] = values.sub_(self.centres[name])
            if has_gaps:
                values *= self.valid[..., None]
        self._products: dict[tuple[Hashable, Hashable], Tensor] = {}
        self._inner_products: dict[frozenset[Hashable], Tensor] = {}

    def width(self, name: Hashable) -> int:
        return self.arrays[name].shape[2]

    def products(self, left: Sequence[Hashable], right: Sequence[Hashable]) -> Tensor:
        """Returns AᵀB, where A has the columns of the `left` arrays side by side, and B those of the `right`."""
        return torch.cat([torch.cat([self._product(a, b) for b in right], 1) for a in left])

    def inner_products(self, names: Sequence[Hashable]) -> Tensor:
        """Returns the inner product of each pair of equally wide arrays, over all cells and columns."""
        return torch.stack([self._inner_product(frozenset((a, b))) for a in names for b in names]).view(len(names), -1)

    def _inner_product(self, names: frozenset[Hashable]) -> Tensor:
        if names not in self._inner_products:
            arrays = [self.arrays[name] for name in self.arrays if name in names]
            self._inner_products[names] = torch.tensordot(*paired(arrays[0], arrays[-1], self.valid))
        return self._inner_products[names]

    def _product(self, left: Hashable, right: Hashable) -> Tensor:
        if (left, right) not in self._products:
            a, b = paired(self.arrays[left], self.arrays[right], self.valid)
            self._products[left, right] = a.T @ b
        return self._products[left, right]


def paired(a: Tensor, b: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
    """Returns two matrices with as few rows as will do, whose products sum as those of the cells would.

    Both are (..., contexts or 1, queries or 1, width), and one with a row a cell must be zero at missing cells.
    """
    if a.shape[-2] == 1:
        return a[..., 0, :].expand(*valid.shape[:-1], -1), _summed_over_queries(b, valid)
    if a.shape[-3] == 1:
        return paired(a.transpose(-3, -2), b.transpose(-3, -2), valid.mT)
    if 1 in b.shape[-3:-1]:
        second, first = paired(b, a, valid)
        return first, second
    return a.flatten(-3, -2), b.flatten(-3, -2)


def _summed_over_queries(values: Tensor, valid: Tensor) -> Tensor:
    """Returns (..., contexts, width)."""
    if values.shape[-2] == 1:
        return values[..., 0, :] * valid.sum(-1, keepdim=True)
    if values.shape[-3] == 1:
        return valid @ values[..., 0, :, :]
    return values.sum(-2)
