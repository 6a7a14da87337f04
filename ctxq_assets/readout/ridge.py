"""Ridge for a batch of equally wide designs, at every penalty, in the eigenbasis of each design."""

from dataclasses import dataclass
from functools import cached_property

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
    """Minimises |Y - XW|² + penalty |W|². `members` is (designs, parts a design); rows are by part."""

    def __init__(self, members: Tensor, train: Tensor, test: Tensor, penalties: Tensor, dtype: torch.dtype) -> None:
        self.members, self.penalties, self._parts = members, penalties, train
        self.rotation: Tensor | None = None
        self.squares = torch.linalg.vector_norm(train, dim=1).square()[members].flatten(1)
        if members.shape[1] > 1:
            self._diagonalise(train)
        self.squares = self.squares * (self.squares > NULL_DIRECTION * self.squares.amax(1, keepdim=True))
        self.test_rows = self._rows(test)  # (designs, cells, columns)
        gains = (self.squares > 0)[:, None] / (self.squares[:, None] + penalties[:, None])
        quadratic = gains[..., None] * (self.test_rows.mT @ self.test_rows)[:, None] * gains[:, :, None]
        self.gains, self._quadratic = gains.to(dtype), quadratic.flatten(2).mT.to(dtype)
        self._turn = None if self.rotation is None else self.rotation.mT.to(dtype)

    def _diagonalise(self, train: Tensor) -> None:
        """A part's own columns are orthogonal, and on a complete grid so are a context's and a query's."""
        gram, rank = torch.diag_embed(self.squares), train.shape[2]
        for design, parts in enumerate(self.members.tolist()):
            for i, part in enumerate(parts):
                for j, other in enumerate(parts[:i]):
                    gram[design, i * rank : (i + 1) * rank, j * rank : (j + 1) * rank] = train[part].T @ train[other]
        lengths = self.squares.sqrt()
        if (gram.tril(-1).abs() > ORTHOGONAL * lengths[:, None] * lengths[..., None]).any():
            self.squares, self.rotation = torch.linalg.eigh(gram)

    def _rows(self, parts: Tensor) -> Tensor:
        rows = torch.cat([parts.index_select(0, column) for column in self.members.T], 2)
        return rows if self.rotation is None else rows @ self.rotation

    @cached_property
    def inverse_lengths(self) -> Tensor:
        return torch.where(self.squares > 0, self.squares.rsqrt(), 0)

    @cached_property
    def left_vectors(self) -> Tensor:
        """U of the training design's SVD: (designs, cells, columns)."""
        return self._rows(self._parts).mul_(self.inverse_lengths[:, None])

    def moments(self, train: Tensor, test: Tensor) -> Moments:
        """From products by part, (parts, rank, draws, outputs)."""
        train, test = self._select(train), self._select(test)
        by_draw = train.transpose(1, 2).contiguous()
        return Moments(train, test, (by_draw @ by_draw.mT).flatten(2))

    def _select(self, products: Tensor) -> Tensor:
        chosen = products.index_select(0, self.members.flatten())
        chosen = chosen.view(len(self.members), -1, *products.shape[2:])
        return chosen if self._turn is None else (self._turn @ chosen.flatten(2)).view_as(chosen)

    def excess(self, moments: Moments) -> Tensor:
        """The test error less that of predicting the training mean: (designs, draws, penalties)."""
        agreement = torch.linalg.vecdot(moments.train, moments.test)
        return moments.outer @ self._quadratic - 2 * (self.gains @ agreement).mT

    def weights(self, moments: Moments, design: int, choice: Tensor) -> Tensor:
        """(columns, draws, outputs), in the eigenbasis, at each draw's chosen penalty."""
        return self.gains[design, choice].T[..., None] * moments.train[design]


def lowest(errors: Tensor) -> Tensor:
    """The index of the best penalty along the last axis. A tie takes the larger."""
    return errors.shape[-1] - 1 - errors.flip(-1).argmin(-1)
