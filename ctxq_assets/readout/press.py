"""Exact leave-one-cell-out choice of the penalty, with a bound that spares most permuted draws the work.

With U from the design's SVD, S = UᵀY, filter f = s² / (s² + penalty) and w = (1 - leverage)⁻²,

    PRESS = Σ w |y|² - 2 tr(Yᵀ w U f S) + tr(Sᵀ f Uᵀ w U f S).

Only the middle term needs more than S and the rows' norms, and only its share outside span(U).
Cauchy-Schwarz bounds that share. Where the bound shows that the largest penalty wins, the draw is done.
"""

from functools import cached_property

import torch
from torch import Tensor

from ctxq_assets.readout.arms import LEAVE_OUT_PENALTIES
from ctxq_assets.readout.draws import Draws
from ctxq_assets.readout.ridge import Moments, Ridge, lowest

ROUNDING = 1e-5  # the share of each float32 term that the bound does not rely on
MILD_WEIGHT = 10
EXACT_VALUES = 2**20


class Press:
    def __init__(self, ridge: Ridge) -> None:
        self.ridge, self.train = ridge, ridge.train
        squares, u = ridge.squares[:, None], ridge.left_vectors
        self.filters = squares / (squares + ridge.penalties[:LEAVE_OUT_PENALTIES, None])
        leverage = self.filters @ u.square().mT
        self.valid = self.train.valid.flatten(1)[:, None]
        self.weights = self.valid / (1 - leverage).square()  # (folds, penalties, cells)
        self.extra = self.weights[:, :-1] - self.weights[:, -1:]
        # Only differences from the largest penalty matter. Taken first, they survive float32.
        dtype = torch.float32 if self.weights.max() < MILD_WEIGHT else torch.float64
        steps, rows = torch.cat([self.extra, self.weights[:, -1:]], 1).to(dtype), u.to(dtype)
        self.inner = torch.stack([rows.mT @ (rows * step[..., None]) for step in steps.unbind(1)], 1).double()
        self.inner[:, :-1] += self.inner[:, -1:]
        self.quadratic = self.filters[..., None] * self.inner * self.filters[:, :, None]

    def choose(self, draws: Draws, norms: Tensor, moments: Moments, mean: Tensor) -> Tensor:
        """Returns the index of the penalty in each draw: (folds, draws). `norms` are the draws' `row_norms`."""
        choice = torch.full(mean.shape[:2], LEAVE_OUT_PENALTIES - 1, device=mean.device)
        pending = torch.ones_like(choice, dtype=torch.bool)
        if draws.count > 1:
            pending = ~self.largest_wins(norms, moments, mean)
        step = max(1, EXACT_VALUES // self.ridge.left_vectors[0].numel())
        for fold in pending.any(1).nonzero()[:, 0].tolist():
            for chunk in pending[fold].nonzero()[:, 0].split(step):
                choice[fold, chunk] = lowest(self.errors(fold, draws.centred(self.train, fold, chunk)))
        return choice

    def errors(self, fold: int, rows: Tensor) -> Tensor:
        """Returns the PRESS of centred targets, (draws, cells, outputs), at each penalty."""
        u, weights = self.ridge.left_vectors[fold], self.weights[fold].T
        scores = u.T @ rows
        cross = ((rows @ scores.mT).mul_(u) @ self.filters[fold].T * weights).sum(1)
        quadratic = (scores @ scores.mT).flatten(1) @ self.quadratic[fold].flatten(1).T
        return rows.square().sum(2) @ weights - 2 * cross + quadratic

    @cached_property
    def _bound(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each smaller penalty's difference from the largest: forms in SSᵀ, row weights, and their spread.

        A last row of weights counts each valid cell once.
        """
        mixed = self.inner * self.filters[:, :, None]
        inside = mixed[:, :-1] - mixed[:, -1:]
        known = self.quadratic[:, :-1] - self.quadratic[:, -1:] - 2 * inside
        outside = -inside.mT @ inside
        extra, finer = self.extra, self.filters[:, :-1] - self.filters[:, -1:]
        # w f - w* f* = (w - w*) f + w* (f - f*): differences first, so that float32 loses nothing.
        left = torch.stack([extra, self.weights[:, -1:].expand_as(extra)], 3).float()
        right = torch.stack([self.filters[:, :-1], finer], 2).float()
        u = self.ridge.left_vectors.float()
        for penalty in range(extra.shape[1]):
            change = (left[:, penalty] @ right[:, penalty]).mul_(u)
            outside[:, penalty] += (1 + ROUNDING) * (change.mT @ change)
        lengths = self.ridge.inverse_lengths[:, None]
        forms = torch.cat([known, outside], 1) * lengths[..., None] * lengths[:, :, None]
        spread = (extra - extra.sum(2, keepdim=True) / self.train.count[:, None, None]) * self.valid
        return (
            forms.flatten(2).mT.float(),
            torch.cat([extra, self.valid], 1).float(),
            spread.norm(dim=2)[:, None].float(),
        )

    def largest_wins(self, norms: Tensor, moments: Moments, mean: Tensor) -> Tensor:
        """Returns where the bound proves that the largest penalty wins: (folds, draws)."""
        forms, extra, spread = self._bound
        known, outside = (moments.outer @ forms).chunk(2, 2)
        offset = mean.square().sum(2, keepdim=True)
        centred = (extra @ norms).mT - extra.sum(2)[:, None] * offset
        diagonal, size = centred[..., :-1], centred[..., -1:].clamp(min=0).sqrt()
        # The norms are of uncentred rows; the second term bounds what centring changes.
        doubt = 2 * size * (outside.clamp(min=0).sqrt() + offset.sqrt() * spread)
        return (diagonal + known >= doubt + ROUNDING * (diagonal.abs() + known.abs())).all(2)
