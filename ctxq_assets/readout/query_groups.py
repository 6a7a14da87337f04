"""Exact leave-one-query-out choice of the penalty, from blocks of the hat matrix."""

import torch
from torch import Tensor

from ctxq_assets.readout.arms import LEAVE_OUT_PENALTIES
from ctxq_assets.readout.draws import Draws
from ctxq_assets.readout.ridge import Ridge, lowest

VALUES = 2**21


def choose_by_query_groups(ridge: Ridge, draws: Draws) -> Tensor:
    """Returns the index of the penalty in each draw: (folds, draws).

    A query's left-out residuals are (I - U f Uᵀ)⁻¹ times its fitted ones, for its own rows U. Their
    share outside span(U) is the same at every penalty, so a QR factor of U holds all that matters.
    """
    everyone = torch.arange(draws.count, device=ridge.squares.device)
    step = max(1, VALUES // ridge.left_vectors[0].numel())
    grid, choices = ridge.train.valid.shape[1:], []
    for fold, (squares, u) in enumerate(zip(ridge.squares, ridge.left_vectors)):
        filters = squares / (squares + ridge.penalties[:LEAVE_OUT_PENALTIES, None])
        span, blocks = torch.linalg.qr(u.view(*grid, -1).transpose(0, 1))
        identity = torch.eye(blocks.shape[1]).to(blocks)
        inverses = [torch.linalg.inv(identity - (blocks * f) @ blocks.mT) for f in filters]
        errors = []
        for chunk in everyone.split(step):
            rows = draws.centred(ridge.train, fold, chunk).transpose(0, 1).flatten(1)
            scores = u.T @ rows
            inside = span.mT @ rows.view(*grid, -1).transpose(0, 1)
            left_out = (inverse @ (inside - blocks @ (f[:, None] * scores)) for inverse, f in zip(inverses, filters))
            errors.append(torch.stack([e.square_().sum((0, 1)).view(len(chunk), -1).sum(1) for e in left_out], 1))
        choices.append(lowest(torch.cat(errors)))
    return torch.stack(choices)
