"""Ridge for a batch of designs, at every penalty, in the eigenbasis of each design."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, combinations

import torch
from torch import Tensor

ORTHOGONAL = 1e-6  # the largest correlation between columns that float32 coordinates cannot resolve
NULL_DIRECTION = 1e-13  # an eigenvalue under this share of the largest is rounding


@dataclass(frozen=True)
class Moments:
    """One batch of draws, as a ridge sees it."""

    train: Tensor  # XᵀY on the training cells: (designs, columns, draws, outputs)
    test: Tensor  # the same on the test cells, less the training mean
    outer: Tensor  # `train` times its transpose: (designs, draws, columns * columns)


class Ridge:
    """Minimises |Y - XW|² + penalty |W|².

    Args:
        designs: for each, where its parts' columns are. The narrower ones are padded with the last column.
        train, test: (cells, columns), float64. The last column is zero.
    """

    def __init__(
        self, designs: Sequence[Sequence[slice]], train: Tensor, test: Tensor, penalties: Tensor, dtype: torch.dtype
    ) -> None:
        listed = [[column for part in parts for column in range(part.start, part.stop)] for parts in designs]
        width, padding = max(map(len, listed)), train.shape[1] - 1
        self.columns = torch.tensor([own + [padding] * (width - len(own)) for own in listed], device=train.device)
        self.penalties, self._train = penalties, train
        self.rotation: Tensor | None = None  # None where the columns are already orthogonal
        self.squares = train.square().sum(0)[self.columns]
        if any(len(parts) > 1 for parts in designs):
            self._diagonalise(designs)
        self.squares = self.squares * (self.squares > NULL_DIRECTION * self.squares.amax(1, keepdim=True))
        self.test_rows = self._rows(test)  # (designs, cells, columns)
        gains = (self.squares > 0)[:, None] / (self.squares[:, None] + penalties[:, None])
        quadratic = gains[..., None] * (self.test_rows.mT @ self.test_rows)[:, None] * gains[:, :, None]
        self.gains, self._quadratic = gains.to(dtype), quadratic.flatten(2).mT.to(dtype)
        self._turn = None if self.rotation is None else self.rotation.mT.to(dtype)

    def _diagonalise(self, designs: Sequence[Sequence[slice]]) -> None:
        """A part's own columns are orthogonal, and on a complete grid so are a context's and a query's."""
        gram = torch.diag_embed(self.squares)
        for own, parts in zip(gram, designs):
            ends = accumulate(part.stop - part.start for part in parts)
            places = [slice(end - (part.stop - part.start), end) for part, end in zip(parts, ends)]
            for i, j in combinations(range(len(parts)), 2):
                own[places[j], places[i]] = self._train[:, parts[j]].T @ self._train[:, parts[i]]
        lengths = self.squares.sqrt()
        if (gram.tril(-1).abs() > ORTHOGONAL * lengths[:, None] * lengths[..., None]).any():
            self.squares, self.rotation = torch.linalg.eigh(gram)

    def _rows(self, rows: Tensor) -> Tensor:
        by_design = torch.stack([rows.index_select(1, columns) for columns in self.columns])
        return by_design if self.rotation is None else by_design @ self.rotation

    @cached_property
    def inverse_lengths(self) -> Tensor:
        return torch.where(self.squares > 0, self.squares.rsqrt(), 0)

    @cached_property
    def left_vectors(self) -> Tensor:
        """U of the training design's SVD: (designs, cells, columns)."""
        return self._rows(self._train).mul_(self.inverse_lengths[:, None])

    def moments(self, train: Tensor, test: Tensor) -> Moments:
        """Takes each design's share of the products of all columns, which are (columns, draws, outputs)."""
        train, test = self._select(train), self._select(test)
        by_draw = train.transpose(1, 2).contiguous()
        return Moments(train, test, (by_draw @ by_draw.mT).flatten(2))

    def _select(self, products: Tensor) -> Tensor:
        chosen = products.index_select(0, self.columns.flatten()).unflatten(0, self.columns.shape)
        return chosen if self._turn is None else (self._turn @ chosen.flatten(2)).view_as(chosen)

    def excess(self, moments: Moments) -> Tensor:
        """Returns the test error less that of predicting the training mean: (designs, draws, penalties)."""
        agreement = torch.linalg.vecdot(moments.train, moments.test)
        return moments.outer @ self._quadratic - 2 * (self.gains @ agreement).mT

    def weights(self, moments: Moments, design: int, choice: Tensor) -> Tensor:
        """Returns (columns, draws, outputs), in the eigenbasis, at each draw's chosen penalty."""
        return self.gains[design, choice].T[..., None] * moments.train[design]


def lowest(errors: Tensor) -> Tensor:
    """Returns the index of the best penalty along the last axis. A tie takes the larger."""
    return errors.shape[-1] - 1 - errors.flip(-1).argmin(-1)
