"""Carry one model's held-out maps over to another model's features and targets."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from ctxq_assets.readout.arms import Arm, Selection
from ctxq_assets.readout.fold import FoldSolver, training_sets
from ctxq_assets.readout.reduction import PartRows, coordinates_of
from ctxq_assets.readout.splits import Cells, Layout

Activations = tuple[np.ndarray, Mapping[str, np.ndarray]]  # the targets, and the features by part


@torch.inference_mode()
def carried_gains(
    first: Activations,
    second: Activations,
    arms: Mapping[str, Arm],
    layout: Layout,
    regime: str,
    rank: int,
    selection: Selection,
) -> dict[str, np.ndarray]:
    """Returns, by arm, how much of each held-out cell's unreduced squared error the first model's map removes.

    Each fold's map is fitted on the first model, whose `layout` this is. It is tested on the second, whose features
    and targets are centred on their own training means. The arrays are NaN at the cells that no fold could test.
    """
    (targets, features), (other_targets, other_features) = first, second
    other = replace(layout, valid=~np.isnan(other_targets[..., 0]))
    folds = [fold for fold in layout.folds(regime) if other.count(fold.split.train)]
    target_sets = PartRows(targets, layout, rank, standardise=False).reduce(fold.split for fold in folds)
    parts = {
        part: PartRows(features[part], layout, rank, standardise=True).reduce(splits)
        for part, splits in training_sets(layout, folds, arms, selection).items()
    }
    coordinates = coordinates_of(parts)
    gains = {name: np.full(layout.valid.shape, np.nan) for name in arms}
    for fold in folds:
        train, test = fold.split.train, fold.split.test[0]
        target = target_sets[train.key]
        fit = FoldSolver(layout, [fold], coordinates, arms, selection, torch.float64).fit(target.coordinates[None])

        actual = _centred(other_targets, other, train, test) @ target.basis.axes.cpu().numpy()
        reduced = {}
        for part, by_set in parts.items():
            own = by_set[train.key].basis
            scaled_axes = (own.scale[:, None] * own.axes).cpu().numpy()
            reduced[part] = _centred(other_features[part], other, train, test) @ scaled_axes
        for name, weights in zip(arms, fit.weights):
            predicted = sum(reduced[part] @ matrix[0].cpu().numpy() for part, matrix in weights.items())
            # The axes are orthonormal, so this is the fall in squared error at full width.
            gains[name][test.index] = (predicted * (2 * actual - predicted)).sum(2)
    return {name: gain[:, layout.tested] for name, gain in gains.items()}


def _centred(values: np.ndarray, layout: Layout, train: Cells, test: Cells) -> np.ndarray:
    """Returns the test cells' rows less the mean of the training cells': (contexts, queries, hidden)."""
    grid = np.broadcast_to(values, (*layout.valid.shape, values.shape[2]))
    return grid[test.index] - grid.mean((0, 1), dtype=float, where=layout.mask(train)[..., None])
