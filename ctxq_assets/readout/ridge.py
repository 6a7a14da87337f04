"""The ridge of one design on a batch of folds, at every penalty, in the design's eigenbasis."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations

import torch
from torch import Tensor

from ctxq_assets.readout.arms import Design
from ctxq_assets.readout.features import Features

ORTHOGONAL = 1e-6  # the largest correlation between columns that float32 coordinates cannot resolve
NULL_DIRECTION = 1e-13  # an eigenvalue under this share of the largest is rounding


@dataclass(frozen=True)
class Moments:
    """Some draws, as one ridge sees them. Its predictions and the test targets are less the training mean."""

    products: Tensor  # XᵀY on the training cells: (folds, columns, draws, outputs)
    size: Tensor  # the squared length of the test predictions: (folds, draws, penalties)
    agreement: Tensor  # their inner product with the test targets: (folds, draws, penalties)
    asked: Tensor  # the values of any further forms: (folds, draws, forms)

    @property
    def excess(self) -> Tensor:
        """The test error less that of predicting the training mean: (folds, draws, penalties)."""
        return torch.add(self.size, self.agreement, alpha=-2)


class Ridge:
    """Minimises |Y - XW|² + penalty |W|² on `train`, and scores W on `tests`.

    Attributes:
        squares: the eigenvalues of XᵀX, (folds, columns).
        rotation: its eigenvectors, or None where the columns are orthogonal already.
        gains: 1 / (squares + penalty), (folds, penalties, columns).
        size_forms: the linear forms in PPᵀ, for P = XᵀY, that give `Moments.size`: (folds, penalties, columns²).
    """

    def __init__(
        self, design: Design, train: Features, tests: Sequence[Features], penalties: Tensor, dtype: torch.dtype
    ) -> None:
        self.design, self.train, self.tests, self.penalties = design, train, tests, penalties
        self.squares = train.squares(design)
        self.rotation: Tensor | None = None
        if not all(_orthogonal(train, *pair) for pair in combinations(design, 2)):
            self.squares, self.rotation = torch.linalg.eigh(train.gram(design, design))
        self.squares = self.squares * (self.squares > NULL_DIRECTION * self.squares.amax(1, keepdim=True))
        self.gains = ((self.squares > 0)[:, None] / (self.squares[:, None] + penalties[:, None])).to(dtype)
        pairs = self.gains[..., None] * self.gains[:, :, None]
        self.size_forms = pairs.mul_(self.test_gram(self)[:, None]).flatten(2)
        self._turn = None if self.rotation is None else self.rotation.mT.to(dtype)

    def test_gram(self, other: Ridge) -> Tensor:
        """Returns AᵀB, for this design's test rows A and another's B, each in its own eigenbasis."""
        gram = self.tests[0].gram(self.design, other.design)
        for test in self.tests[1:]:
            gram = gram + test.gram(self.design, other.design)
        return other._rotated(self._rotated(gram.mT).mT).to(self.gains)

    @cached_property
    def inverse_lengths(self) -> Tensor:
        return torch.where(self.squares > 0, self.squares.rsqrt(), 0)

    @cached_property
    def left_terms(self) -> dict[str, Tensor]:
        """By kind, what those parts add to U of the design's SVD: (folds, contexts or 1, queries or 1, columns)."""
        turn = torch.diag_embed(self.inverse_lengths)
        terms: dict[str, Tensor] = {}
        for part, matrix in self.by_part(turn).items():
            kind, values = self.train.places[part][0], self.train.values(part)
            term = (values.flatten(1, 2) @ matrix).unflatten(1, values.shape[1:3])
            terms[kind] = terms[kind] + term if kind in terms else term
        return terms

    @cached_property
    def left_vectors(self) -> Tensor:
        """U of the training design's SVD, which is zero at missing cells: (folds, cells, columns)."""
        return (reduce(torch.add, self.left_terms.values()) * self.train.valid[..., None]).flatten(1, 2)

    def moments(self, train: Sequence[Tensor], test: Sequence[Tensor], forms: Tensor) -> Moments:
        """Takes each part's products, (folds, columns, draws, outputs), and `size_forms` with any more after them."""
        products, tested = self._joined(train), self._joined(test)
        by_draw = products.transpose(1, 2).flatten(0, 1)
        outer = (by_draw @ by_draw.mT).view(len(products), products.shape[2], -1)
        agreement = self.gains @ torch.linalg.vecdot(products, tested)
        size, asked = (forms @ outer.mT).mT.tensor_split([len(self.penalties)], 2)
        return Moments(products, size, agreement.mT, asked)

    def weights(self, moments: Moments, choice: Tensor) -> Tensor:
        """Returns W at each draw's chosen penalty, in the eigenbasis: (folds, columns, draws, outputs)."""
        return self.gains.take_along_dim(choice[..., None], 1).mT[..., None] * moments.products

    def by_part(self, weights: Tensor) -> dict[str, Tensor]:
        """Takes W in the eigenbasis, (folds, columns, outputs), and returns it on each part's own coordinates."""
        if self.rotation is not None:
            weights = self.rotation @ weights
        return dict(zip(self.design, weights.split([self.train.values(part).shape[3] for part in self.design], 1)))

    def _rotated(self, rows: Tensor) -> Tensor:
        return rows if self.rotation is None else rows @ self.rotation

    def _joined(self, products: Sequence[Tensor]) -> Tensor:
        joined = products[0]
        if len(products) > 1:
            outputs = min(part.shape[3] for part in products)  # rough products cover fewer
            joined = torch.cat([part[..., :outputs] for part in products], 1)
        return joined if self._turn is None else (self._turn @ joined.flatten(2)).view_as(joined)


def _orthogonal(train: Features, first: str, second: str) -> bool:
    """A part's own columns are orthogonal, and on a complete grid so are a context's and a query's."""
    limit = ORTHOGONAL**2 * train.squares((first,))[..., None] * train.squares((second,))[:, None]
    return bool((train.gram((first,), (second,)).square() <= limit).all())


def lowest(errors: Tensor) -> Tensor:
    """Returns the index of the best penalty along the last axis. A tie takes the larger."""
    return errors.shape[-1] - 1 - errors.flip(-1).argmin(-1)
