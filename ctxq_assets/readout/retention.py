"""Carry one model's held-out maps over to another model's features and targets."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from ctxq_assets.readout.arms import Arm, Selection
from ctxq_assets.readout.fold import FoldSolver, training_sets
from ctxq_assets.readout.maps import weights_by_part
from ctxq_assets.readout.reduction import CellRows, feature_rows
from ctxq_assets.readout.solver import Setting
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
    target_rows = CellRows(targets, layout, rank, standardise=False)
    rows = {part: feature_rows(values, layout, rank) for part, values in features.items()}
    gains = {name: np.full(layout.valid.shape, np.nan) for name in arms}
    for fold in layout.folds(regime):
        train, test = fold.split.train, fold.split.test[0]
        if not other.count(train):
            continue
        sets = training_sets(layout, [fold], arms, selection)
        coordinates = {part: {cells.key: rows[part].coordinates(cells) for cells in sets[part]} for part in sets}
        solver = FoldSolver(Setting(layout, coordinates, regime, selection, torch.float64), fold, arms)
        basis = target_rows.basis(train)
        fit = solver.fit(target_rows.project(basis))

        actual = _centred(other_targets, other, train, test) @ basis.axes.cpu().numpy()
        reduced = {}
        for part in sets:
            own = rows[part].basis(train)
            scaled_axes = (own.scale[:, None] * own.axes).cpu().numpy()
            reduced[part] = _centred(other_features[part], other, train, test) @ scaled_axes
        for row, name in enumerate(arms):
            weights = weights_by_part(solver, fit, row)
            predicted = sum(reduced[part] @ matrix for part, matrix in weights.items())
            # The axes are orthonormal, so this is the fall in squared error at full width.
            gains[name][test.index] = (predicted * (2 * actual - predicted)).sum(2)
    return {name: gain[:, layout.tested] for name, gain in gains.items()}


def _centred(values: np.ndarray, layout: Layout, train: Cells, test: Cells) -> np.ndarray:
    """Returns the test cells' rows less the mean of the training cells': (contexts, queries, hidden)."""
    grid = np.broadcast_to(values, (*layout.valid.shape, values.shape[2]))
    return grid[test.index] - grid.mean((0, 1), dtype=float, where=layout.mask(train)[..., None])
