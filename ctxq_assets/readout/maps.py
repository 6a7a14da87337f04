"""An arm's fitted map, to inspect or to apply to new activations."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch

from ctxq_assets.readout.arms import Arm, Blend, Selection
from ctxq_assets.readout.arrays import as_array
from ctxq_assets.readout.fold import FoldSolver, training_sets
from ctxq_assets.readout.reduction import Basis, CellRows, feature_rows, reduce_feature
from ctxq_assets.readout.solver import Setting
from ctxq_assets.readout.splits import Cells, Fold, Layout, Split
from ctxq_assets.stats.design import FAMILIES_TO_HOLD_OUT
from ctxq_resources.errors import InputError


@dataclass(frozen=True)
class Projection:
    """coordinates = ((x - mean) * scale) @ axes. A dropped axis is a column of zeros."""

    mean: np.ndarray
    scale: np.ndarray
    axes: np.ndarray  # (hidden, rank)

    @classmethod
    def of(cls, basis: Basis) -> "Projection":
        return cls(basis.mean.cpu().numpy(), basis.scale.cpu().numpy(), basis.axes.cpu().numpy())


@dataclass(frozen=True)
class FittedMap:
    target: Projection
    bases: dict[str, Projection]  # by part
    weights: dict[str, np.ndarray]  # by part: (its rank, the target's rank)
    penalties: dict[tuple[str, ...], float]  # by design: one, or a blend's two

    def matrix(self, part: str) -> np.ndarray:
        """Returns the linear map from a part's centred activations to centred targets: (hidden, hidden)."""
        basis = self.bases[part]
        return (basis.scale[:, None] * basis.axes) @ self.weights[part] @ self.target.axes.T

    def predict(self, features: Mapping[str, object]) -> np.ndarray:
        """Returns answer activations, (..., hidden), from each part's activations. Leading axes broadcast."""
        reduced = np.zeros(())
        for part, basis in self.bases.items():
            if part not in features:
                raise InputError(f"predict needs the parts {list(self.bases)}; `{part}` is missing")
            rows = as_array(features[part])
            if rows.shape[-1:] != basis.mean.shape:
                raise InputError(f"`{part}` has shape {rows.shape}; its last axis must be {len(basis.mean)}")
            reduced = reduced + ((rows - basis.mean) * basis.scale) @ basis.axes @ self.weights[part]
        return reduced @ self.target.axes.T + self.target.mean


@torch.inference_mode()
def fit_map(
    targets: np.ndarray,
    features: Mapping[str, np.ndarray],
    arm: Arm,
    layout: Layout,
    rank: int,
    selection: Selection,
    train: Cells,
) -> FittedMap:
    """Fits an arm on the cells of `train`, as a fold would."""
    regime = "both_unseen" if layout.families_with_cells >= FAMILIES_TO_HOLD_OUT else "unseen_query"
    fold, arms = Fold(regime, None, None, Split(train, (train,))), {"arm": arm}
    sets = training_sets(layout, [fold], arms, selection)
    coordinates = {part: reduce_feature(features[part], layout, rank, sets[part]) for part in sets}
    bases = {part: Projection.of(feature_rows(features[part], layout, rank).basis(train)) for part in sets}
    rows = CellRows(targets, layout, rank, standardise=False)
    target = rows.basis(train)
    folded = FoldSolver(Setting(layout, coordinates, regime, selection, torch.float64), fold, arms)
    fit = folded.fit(rows.project(target))

    weights = {part: np.zeros((basis.axes.shape[1], target.axes.shape[1])) for part, basis in bases.items()}
    shares = zip((arm.first, arm.second), fit.mixture[0]) if isinstance(arm, Blend) else [(arm, 1.0)]
    for design, share in shares:
        i, j = folded.solver.slot[design]
        stacked, rotation = fit.weights[design], folded.solver.ridges[i].rotation
        if rotation is not None:
            stacked = rotation[j] @ stacked
        for part in design:
            width = len(weights[part])
            weights[part] += share * stacked[:width].cpu().numpy()
            stacked = stacked[width:]
    return FittedMap(Projection.of(target), bases, weights, fit.penalties)
