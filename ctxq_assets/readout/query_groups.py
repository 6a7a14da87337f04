"""Exact leave-one-query-out choice of the penalty, from blocks of the hat matrix."""

import torch
from torch import Tensor

from ctxq_assets.readout.arms import LEAVE_OUT_PENALTIES
from ctxq_assets.readout.draws import Draws
from ctxq_assets.readout.ridge import Ridge, lowest

VALUES = 2**21


def choose_by_query_groups(ridge: Ridge, draws: Draws) -> Tensor:
    """Returns the index of the penalty in each draw: (folds, draws).

    A query's left-out residuals are (I - U f Uᵀ)⁻¹ times its fitted ones, for its own rows U. Their share outside
    span(U) is the same at every penalty, so only that inside counts.
    """
    everyone = torch.arange(draws.count, device=ridge.squares.device)
    step = max(1, VALUES // ridge.left_vectors[0].numel())
    choices = []
    for fold, (squares, u) in enumerate(zip(ridge.squares, ridge.left_vectors)):
        filters = squares / (squares + ridge.penalties[:LEAVE_OUT_PENALTIES, None])
        span, blocks = _blocks(ridge, fold)
        identity = torch.eye(blocks.shape[1]).to(blocks)
        inverses = [_inverse(torch.baddbmm(identity, blocks * f, blocks.mT, alpha=-1)) for f in filters]
        errors = []
        for chunk in everyone.split(step):
            rows = draws.centred(ridge.train, fold, chunk).transpose(0, 1).flatten(1)
            scores, inside = u.T @ rows, _by_query(ridge, rows)
            if span is not None:
                inside = span.mT @ inside
            left_out = (inverse @ (inside - blocks @ (f[:, None] * scores)) for inverse, f in zip(inverses, filters))
            errors.append(torch.stack([e.square_().sum((0, 1)).view(len(chunk), -1).sum(1) for e in left_out], 1))
        choices.append(lowest(torch.cat(errors)))
    return torch.stack(choices)


def _inverse(matrices: Tensor) -> Tensor:
    """Inverts symmetric matrices. Cholesky's way is twice as quick, but rounding can leave one of them indefinite."""
    factors, failed = torch.linalg.cholesky_ex(matrices)
    return torch.linalg.inv(matrices) if failed.any() else torch.cholesky_inverse(factors)


def _by_query(ridge: Ridge, rows: Tensor) -> Tensor:
    """Takes a row for each cell, and returns (queries, contexts, columns)."""
    return rows.view(*ridge.train.valid.shape[1:], -1).transpose(0, 1).contiguous()


def _blocks(ridge: Ridge, fold: int) -> tuple[Tensor | None, Tensor]:
    """Returns an orthonormal span of each query's rows, or None if they fill their space, and the rows within it."""
    rows = _by_query(ridge, ridge.left_vectors[fold])
    if all(ridge.train.places[part][0] == "query" for part in ridge.design):  # a query's rows are then all alike
        span = torch.nn.functional.normalize(ridge.train.valid[fold].T, dim=1)[..., None]
        return span, span.mT @ rows
    if rows.shape[1] <= 2 * rows.shape[2]:  # a QR factor would cost more than it saves
        return None, rows
    return torch.linalg.qr(rows)
