"""Exact leave-one-cell-out choice of the penalty, with a bound that spares most permuted draws the work.

With U from the design's SVD, S = UᵀY, filter f = s² / (s² + penalty) and w = (1 - leverage)⁻²,

    PRESS = Σ w |y|² - 2 tr(Yᵀ w U f S) + tr(Sᵀ f Uᵀ w U f S).

Only the middle term needs more than S and the rows' norms, and only its share outside span(U).
Cauchy-Schwarz bounds that share. Where the bound shows that the largest penalty wins, the draw is done.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property, reduce
from itertools import product

import torch
from torch import Tensor

from ctxq_assets.readout.arms import LEAVE_OUT_PENALTIES, Design
from ctxq_assets.readout.draws import Draws
from ctxq_assets.readout.rectangle import paired
from ctxq_assets.readout.ridge import Moments, Ridge, lowest

ROUNDING = 1e-5  # the share of each float32 term that the bound does not rely on
MILD_WEIGHT = 10
EXACT_VALUES = 2**20


class Press:
    """One design's PRESS. Each tensor has the folds as its first axis."""

    def __init__(self, ridge: Ridge) -> None:
        self.ridge, self.train = ridge, ridge.train
        squares = ridge.squares[:, None]
        self.filters = squares / (squares + ridge.penalties[:LEAVE_OUT_PENALTIES, None])
        valid = self.train.valid[:, None]
        self.weights = (valid / (1 - valid * self._leverage()).square()).flatten(2)  # (folds, penalties, cells)
        # Only differences from the largest penalty matter. Taken first, they survive float32.
        self.extra = self.weights[:, :-1] - self.weights[:, -1:]
        self.inner = self._weighted_grams(torch.cat([self.extra, self.weights[:, -1:]], 1))
        self.inner[:, :-1] += self.inner[:, -1:]
        self.quadratic = self.filters[..., None] * self.inner * self.filters[:, :, None]

    def errors(self, fold: int, rows: Tensor) -> Tensor:
        """Returns the PRESS of centred targets, (draws, cells, outputs), at each penalty."""
        scores, cross = (self._by_cells if "cell" in self.ridge.left_terms else self._by_margins)(fold, rows)
        quadratic = (scores @ scores.mT).flatten(1) @ self.quadratic[fold].flatten(1).T
        return rows.norm(dim=2).square() @ self.weights[fold].T - 2 * cross + quadratic

    def forms(self) -> Tensor:
        """Returns linear forms in PPᵀ, for P = XᵀY: (folds, 2 * smaller penalties, columns * columns).

        The first half is what S settles of each smaller penalty's difference from the largest. The second is the
        squared length of what multiplies the targets' share outside span(U).
        """
        mixed = self.inner * self.filters[:, :, None]
        inside = mixed[:, :-1] - mixed[:, -1:]
        known = self.quadratic[:, :-1] - self.quadratic[:, -1:] - 2 * inside
        # w f - w* f* = (w - w*) f + w* (f - f*): differences first, so that float32 loses nothing.
        last, filters = self.weights[:, -1:], self.filters[:, :-1, :, None]
        finer = filters - self.filters[:, -1:, :, None]
        grams = self._weighted_grams(torch.cat([self.extra.square(), self.extra * last, last.square()], 1))
        by_extra, by_both, by_last = grams.split(self.extra.shape[1], 1)
        cross = filters * by_both * finer.mT
        whole = filters * by_extra * filters.mT + cross + cross.mT + finer * by_last * finer.mT
        outside = (1 + ROUNDING) * whole - inside.mT @ inside
        lengths = self.ridge.inverse_lengths[:, None]
        return (torch.cat([known, outside], 1) * lengths[..., None] * lengths[:, :, None]).flatten(2).float()

    def _leverage(self) -> Tensor:
        """Returns the diagonal of U f Uᵀ: (folds, penalties, contexts or 1, queries or 1)."""
        terms = self.ridge.left_terms
        if "cell" in terms:
            return (self.filters @ self.ridge.left_vectors.square().mT).unflatten(2, self.train.valid.shape[1:])
        leverage = reduce(torch.add, (torch.einsum("fpk,fcqk->fpcq", self.filters, u.square()) for u in terms.values()))
        if len(terms) == 1:
            return leverage
        filtered = terms["context"][:, None, :, 0] * self.filters[:, :, None]
        return leverage + 2 * filtered @ terms["query"].mT

    def _by_cells(self, fold: int, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Returns S, and tr(Yᵀ w U f S) at each penalty."""
        u = self.ridge.left_vectors[fold]
        scores = u.T @ rows
        return scores, ((rows @ scores.mT).mul_(u) @ self.filters[fold].T * self.weights[fold].T).sum(1)

    def _by_margins(self, fold: int, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Acts as `_by_cells` for a design with no per-cell part, which needs only each context's and query's sums."""
        shape = self.train.valid.shape[1:]
        weights = torch.cat([torch.ones_like(self.weights[fold, :1]), self.weights[fold]]).unflatten(1, shape)
        products = []
        for kind, term in self.ridge.left_terms.items():
            axis = 1 if kind == "context" else 2
            sums = weights.movedim(axis, 0).contiguous() @ rows.unflatten(1, shape).movedim(axis, 1)
            products.append((term[fold].flatten(0, 1).T @ sums.flatten(2)).unflatten(2, sums.shape[2:]))
        scores, weighted = reduce(torch.add, products).tensor_split([1], 2)  # UᵀY, and Uᵀ w Y for each penalty
        return scores[:, :, 0], (torch.linalg.vecdot(scores, weighted) * self.filters[fold].T).sum(1)

    def _weighted_grams(self, weights: Tensor) -> Tensor:
        """Returns Uᵀ diag(w) U for each of some weightings, (folds, weightings, cells), in float64."""
        terms = self.ridge.left_terms
        if "cell" in terms:
            dtype = torch.float32 if self.weights.max() < MILD_WEIGHT else torch.float64
            u = self.ridge.left_vectors.to(dtype)
            return torch.stack([u.mT @ (u * w[..., None]) for w in weights.to(dtype).unbind(1)], 1).double()
        grids = weights.unflatten(2, self.train.valid.shape[1:])
        pairs = (paired(a[:, None], b[:, None], grids) for a, b in product(terms.values(), repeat=2))
        return torch.stack([a.mT @ b for a, b in pairs]).sum(0)


class PressChoice:
    """Chooses the penalty of each of some ridges, which share their training cells."""

    def __init__(self, ridges: Sequence[Ridge]) -> None:
        self.train = ridges[0].train
        self.presses = {ridge.design: Press(ridge) for ridge in ridges}

    @cached_property
    def bound(self) -> Bound:
        return Bound(list(self.presses.values()))

    def choose(self, draws: Draws, moments: Mapping[Design, Moments], mean: Tensor) -> dict[Design, Tensor]:
        """Returns the index of each design's penalty in each draw: (folds, draws)."""
        choice = torch.full((len(self.presses), *mean.shape[:2]), LEAVE_OUT_PENALTIES - 1, device=mean.device)
        pending = torch.ones_like(choice, dtype=torch.bool)
        if draws.count > 1:
            asked = [moments[design].asked for design in self.presses]
            pending = ~self.bound.largest_wins(draws.row_norms(self.train), asked, mean)
        presses = list(self.presses.values())
        step = max(1, EXACT_VALUES // (self.train.valid[0].numel() * max(p.filters.shape[2] for p in presses)))
        for fold in pending.any(0).any(1).nonzero()[:, 0].tolist():
            for chunk in pending[:, fold].any(0).nonzero()[:, 0].split(step):
                rows, wanted = draws.centred(self.train, fold, chunk), pending[:, fold, chunk]
                for design in wanted.any(1).nonzero()[:, 0].tolist():
                    own = rows if wanted[design].all() else rows[wanted[design]]
                    choice[design, fold, chunk[wanted[design]]] = lowest(presses[design].errors(fold, own))
        return dict(zip(self.presses, choice))


class Bound:
    """How each smaller penalty's PRESS can differ from the largest's, for several designs at once.

    Attributes:
        forms: by design, what `Ridge.moments` must be given for the bound to be taken.
    """

    def __init__(self, presses: Sequence[Press]) -> None:
        train = presses[0].train
        self.forms = {press.ridge.design: torch.cat([press.ridge.size_forms, press.forms()], 1) for press in presses}
        extra, valid = torch.cat([press.extra for press in presses], 1), train.valid.flatten(1)[:, None]
        spread = (extra - extra.sum(2, keepdim=True) / train.count[:, None, None]) * valid
        self.spread = spread.norm(dim=2)[:, None].float()
        self.row_weights = torch.cat([extra, valid], 1).float()  # the last counts each valid cell once
        self.totals = self.row_weights.sum(2)[:, None]

    def largest_wins(self, norms: Tensor, asked: Sequence[Tensor], mean: Tensor) -> Tensor:
        """Returns where the largest penalty is proved to win: (designs, folds, draws)."""
        halves = torch.stack(list(asked), 2).chunk(2, 3)
        known, outside = (half.flatten(2) for half in halves)
        offset = mean.square().sum(2, keepdim=True)
        centred = (self.row_weights @ norms).mT - self.totals * offset
        diagonal, size = centred[..., :-1], centred[..., -1:].clamp(min=0).sqrt()
        # The norms are of uncentred rows; the second term bounds what centring changes.
        doubt = 2 * size * (outside.clamp(min=0).sqrt() + offset.sqrt() * self.spread)
        wins = diagonal + known >= doubt + ROUNDING * (diagonal.abs() + known.abs())
        return wins.unflatten(2, (len(asked), -1)).all(3).permute(2, 0, 1)
