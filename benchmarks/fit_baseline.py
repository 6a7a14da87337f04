"""Fits and nulls as the original study computed them, tuned for a CPU.

Each arm of each fold pays a float64 randomized PCA of its parts and an SVD of its design. Each draw then
pays an exact PRESS choice, in float32.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from benchmarks.grid import Grid

RANK, DRAWS_AT_ONCE = 48, 16
PENALTIES = torch.logspace(-2, 3, 6, dtype=torch.float64)[:, None]
Split = tuple[np.ndarray, np.ndarray]  # (contexts, queries) masks of the training and the test cells


def splits(grid: Grid, regime: str) -> Iterator[Split]:
    """Query folds are equal in size, so the first stands for all: scale a time by `repeats`."""
    fold = grid.query_folds == 0
    for family in [None] if regime == "unseen_query" else np.unique(grid.families):
        out = grid.families == family
        contexts, queries = (
            (~out, ~out if family is None else out),
            (fold | True,) * 2 if regime == "unseen_family" else (~fold, fold),
        )
        yield np.outer(contexts[0], queries[0]), np.outer(contexts[1], queries[1])


def repeats(regime: str) -> int:
    return 1 if regime == "unseen_family" else 4


def components(values: np.ndarray, train: np.ndarray, standardise: bool = True) -> Tensor:
    """(cells, rank)."""
    seen = torch.from_numpy(train.any(tuple(axis for axis in (0, 1) if values.shape[axis] == 1)).ravel())
    rows = torch.from_numpy(values).flatten(0, 1).double()
    deviation, mean = torch.std_mean(rows[seen], 0, correction=0) if standardise else (None, rows[seen].mean(0))
    rows -= mean
    if deviation is not None:
        rows /= deviation + 1e-9
    if 1 in values.shape[:2]:
        _, spectrum, axes = torch.linalg.svd(rows[seen], full_matrices=False)
        axes = axes[spectrum > 1e-8 * spectrum[0]][:RANK].T
    else:
        axes = torch.pca_lowrank(rows[seen], RANK, center=False, niter=2)[2]
    return (rows @ axes).view(*values.shape[:2], -1).expand(*train.shape, -1).flatten(0, 1)


def _errors(x: Tensor, y: Tensor, train: np.ndarray, test: np.ndarray, orders: Tensor) -> list[Tensor]:
    u, s, vt = torch.linalg.svd(x[train], full_matrices=False)
    lost = PENALTIES / (s.square() + PENALTIES)
    weights = (1 - (1 - lost) @ u.square().T).pow(-2)
    shrunk = u * lost[:, None]
    linear = shrunk * weights[..., None]
    prepared = u, weights.T, linear.flatten(1).T, (shrunk.mT @ linear).flatten(1).T, (1 - lost) / s, x[test] @ vt.T
    u, weights, linear, quadratic, gains, held_out = (tensor.to(y.dtype) for tensor in prepared)
    errors = []
    for order in orders.split(DRAWS_AT_ONCE):
        rest, truth = y[order[:, train]], y[order[:, test]]
        mean = rest.mean(1, keepdim=True)
        scores = u.T @ rest.sub_(mean)
        rest -= u @ scores
        press = rest.square().sum(2) @ weights + 2 * (rest @ scores.mT).flatten(1) @ linear
        chosen = (press + (scores @ scores.mT).flatten(1) @ quadratic).argmin(1)
        errors.append((truth.sub_(mean) - held_out @ (gains[chosen, :, None] * scores)).square().sum((1, 2)))
    return errors


def fit_baseline(grid: Grid, arms: Mapping[str, list[str]], draws: int, regime: str = "both_unseen") -> None:
    cells = grid.targets[..., 0].size
    orders = torch.stack([torch.arange(cells), *(torch.randperm(cells) for _ in range(draws))])
    for train, test in splits(grid, regime):
        y, members = components(grid.targets, train, standardise=False), (np.flatnonzero(train), np.flatnonzero(test))
        for parts in arms.values():
            x = torch.cat([components(grid.features[part], train) for part in parts], 1)
            _errors(x, y, *members, orders[:1])
            if draws:
                _errors(x, y.float(), *members, orders[1:])
