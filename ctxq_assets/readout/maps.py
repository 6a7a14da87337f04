"""An arm's fitted map, to inspect or to apply to new activations."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from ctxq_assets.origins import Origin
from ctxq_assets.readout.arms import Arm, Selection
from ctxq_assets.readout.arrays import as_array
from ctxq_assets.readout.basis import Basis
from ctxq_assets.readout.direct import DirectFit
from ctxq_assets.readout.fold import FoldSolver, training_sets
from ctxq_assets.readout.novelty import novelty
from ctxq_assets.readout.reduction import PartRows, coordinates_of
from ctxq_assets.readout.splits import Cells, Fold, Layout, Split
from ctxq_assets.stats.design import FAMILIES_TO_HOLD_OUT
from ctxq_resources.errors import InputError

FOREIGN = 1.5  # rows of unknown origin are refused when their median novelty is so many times the limit


@dataclass(frozen=True)
class Projection:
    """coordinates = ((x - mean) * scale) @ axes. A dropped axis is a column of zeros."""

    mean: np.ndarray
    scale: np.ndarray
    axes: np.ndarray  # (hidden, rank)

    @classmethod
    def of(cls, basis: Basis) -> Projection:
        return cls(basis.mean.cpu().numpy(), basis.scale.cpu().numpy(), basis.axes.cpu().numpy())

    def project(self, rows: np.ndarray) -> np.ndarray:
        return ((rows - self.mean) * self.scale) @ self.axes


@dataclass(frozen=True, repr=False)
class FittedMap:
    target: Projection
    bases: dict[str, Projection]  # by part
    weights: dict[str, np.ndarray]  # by part: (its rank, the target's rank)
    penalties: dict[tuple[str, ...], float]  # by design: one, or a blend's two
    gains: dict[str, float] = field(default_factory=dict)  # by part, if it has the direct path
    origins: dict[str, Origin] = field(default_factory=dict)  # by part: the activations that it was fitted on
    novelty_limits: dict[str, float] = field(default_factory=dict)  # by part

    def __repr__(self) -> str:
        words = [" + ".join(self.bases), f"width {len(self.target.mean)}"]
        if origin := next(iter(self.origins.values()), None):
            words += [origin.model, f"layer {origin.layer}", origin.summary]
        if self.gains:
            words.append("direct path")
        return f"FittedMap({', '.join(words)})"

    def matrix(self, part: str) -> np.ndarray:
        """Returns the linear map from a part's centred activations to centred targets: (hidden, hidden)."""
        basis = self.bases[part]
        ridge = (basis.scale[:, None] * basis.axes) @ self.weights[part] @ self.target.axes.T
        return ridge + self.gains.get(part, 0) * np.eye(*ridge.shape)

    def predict(self, features: Mapping[str, object], check: bool = True) -> np.ndarray:
        """Returns answer activations, (..., hidden), from each part's activations. Leading axes broadcast.

        It refuses activations of another model, layer or summary, unless `check` is False.
        """
        prediction = self.target.mean
        for part, basis in self.bases.items():
            if part not in features:
                raise InputError(f"predict needs the parts {list(self.bases)}; `{part}` is missing")
            rows = as_array(features[part])
            if rows.shape[-1:] != basis.mean.shape:
                raise InputError(f"`{part}` has shape {rows.shape}; its last axis must be {len(basis.mean)}")
            if check and part in self.origins:
                self._check(part, rows, getattr(features[part], "origin", None))
            prediction = prediction + basis.project(rows) @ self.weights[part] @ self.target.axes.T
            if part in self.gains:
                prediction = prediction + self.gains[part] * (rows - basis.mean)
        return prediction

    def save(self, path: str | Path) -> None:
        """Writes a safetensors file, with the model, layer and summary in its metadata."""
        from ctxq_assets.readout.map_files import write_map

        write_map(self, Path(path))

    @staticmethod
    def load(path: str | Path) -> FittedMap:
        from ctxq_assets.readout.map_files import read_map

        return read_map(Path(path))

    def with_direct_path(self, fit: DirectFit, bases: Mapping[str, Basis]) -> FittedMap:
        """Returns the map of a direct fit on these bases. Its weights span few directions, which become its axes."""
        weights = {part: values.cpu().numpy() for part, values in fit.weights.items()}
        axes = np.linalg.qr(np.concatenate(list(weights.values())).T).Q
        return replace(
            self,
            target=replace(self.target, axes=axes),
            bases={part: Projection.of(basis) for part, basis in bases.items()},
            weights={part: values @ axes for part, values in weights.items()},
            penalties=fit.penalties,
            gains=fit.gains,
        )

    def _check(self, part: str, rows: np.ndarray, origin: Origin | None) -> None:
        """Rows from `Results` say where they came from. Any others can only be judged by where they lie."""
        remedy = "Pass check=False if you mean this"
        if origin:
            if differences := origin.differences(self.origins[part]):
                raise InputError(f"`{part}` is not what {self!r} reads: it has {'; '.join(differences)}. {remedy}")
            return
        found = novelty(rows, self.bases[part].mean, self.bases[part].scale)
        found = found[np.isfinite(found)]
        if found.size and np.median(found) > FOREIGN * self.novelty_limits[part]:
            raise InputError(
                f"`{part}` lies far from all that {self!r} was fitted on. Is it of another model, layer or summary? "
                f"{remedy}"
            )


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
    parts = {
        part: PartRows(features[part], layout, rank, standardise=True).reduce(splits)
        for part, splits in training_sets(layout, [fold], arms, selection).items()
    }
    target = PartRows(targets, layout, rank, standardise=False).reduce([fold.split])[train.key]
    solver = FoldSolver(layout, [fold], coordinates_of(parts), arms, selection, torch.float64)
    fit = solver.fit(target.coordinates[None])
    return FittedMap(
        target=Projection.of(target.basis),
        bases={part: Projection.of(by_set[train.key].basis) for part, by_set in parts.items()},
        weights={part: matrix[0].cpu().numpy() for part, matrix in fit.weights[0].items()},
        penalties={design: float(penalty[0]) for design, penalty in fit.penalties.items()},
    )
