"""Pool the folds of a regime: per-cell errors of the observed fits, and the skill of each permuted draw."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ctxq_assets.readout.arms import Arm, Selection
from ctxq_assets.readout.draws import source_grid
from ctxq_assets.readout.fold import FoldSolver
from ctxq_assets.readout.parallel import each
from ctxq_assets.readout.reduction import CellRows
from ctxq_assets.readout.solver import Coordinates, Setting
from ctxq_assets.readout.splits import Fold, Layout


@dataclass(frozen=True)
class Scores:
    """Cell arrays cover the tested queries and are zero at missing cells."""

    ss_res: np.ndarray  # (arms, contexts, queries)
    ss_tot: np.ndarray  # (contexts, queries)
    predicted: np.ndarray  # the first target component: (arms, contexts, queries)
    actual: np.ndarray  # (contexts, queries)
    penalty: np.ndarray  # (arms, folds)
    ladder: np.ndarray  # the pooled error at each fixed penalty: (arms, penalties)
    mixture: np.ndarray  # a blend's two weights: (arms, folds, 2)


def reduce_targets(rows: CellRows, folds: list[Fold]) -> tuple[dict[str, Tensor], np.ndarray]:
    """Coordinates by training set, and each tested cell's unreduced squared distance from its training mean."""
    ambient = np.zeros(rows.layout.valid.shape)

    def reduce(fold: Fold) -> tuple[str, Tensor]:
        basis, test = rows.basis(fold.split.train), fold.split.test[0]
        ambient[test.index] = rows.distances(basis.mean, test)
        return fold.split.train.key, rows.project(basis)

    coordinates = dict(each(reduce, folds))
    return coordinates, ambient[:, rows.layout.tested]


@dataclass(frozen=True)
class Readout:
    """Reduced targets and features of one layer, and the arms to fit to them."""

    layout: Layout
    folds: list[Fold]
    targets: Mapping[str, Tensor]
    coordinates: Coordinates
    arms: Mapping[str, Arm]
    selection: Selection

    def solver(self, fold: Fold, dtype: torch.dtype) -> FoldSolver:
        return FoldSolver(Setting(self.layout, self.coordinates, fold.regime, self.selection, dtype), fold, self.arms)

    @torch.inference_mode()
    def fit(self) -> Scores:
        by_arm = np.zeros((2, len(self.arms), *self.layout.valid.shape))
        shared = np.zeros((2, *self.layout.valid.shape))

        def fit_fold(fold: Fold) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            fit = self.solver(fold, torch.float64).fit(self.targets[fold.split.train.key])
            contexts, queries = fold.split.test[0].index
            shape = contexts.size, queries.size
            errors = torch.stack([(fit.predictions - fit.actual).square().sum(2), fit.predictions[..., 0]])
            by_arm[:, :, contexts, queries] = errors.unflatten(2, shape).cpu().numpy()
            totals = torch.stack([fit.actual.square().sum(1), fit.actual[:, 0]])
            shared[:, contexts, queries] = totals.unflatten(1, shape).cpu().numpy()
            return fit.penalty, fit.ladder, fit.mixture

        fits = each(fit_fold, self.folds)
        (ss_res, predicted), (ss_tot, actual) = by_arm[..., self.layout.tested], shared[..., self.layout.tested]
        penalty, ladder, mixture = (np.stack(values, 1) for values in zip(*fits))
        return Scores(ss_res, ss_tot, predicted, actual, penalty, ladder.sum(1), mixture)

    @torch.inference_mode()
    def null(self, permutations: np.ndarray) -> np.ndarray:
        """The skill of each arm in each draw: (arms, draws)."""
        if not len(permutations):
            return np.zeros((len(self.arms), 0))
        sources = source_grid(self.layout, permutations, next(iter(self.targets.values())).device)
        sums = each(lambda f: self.solver(f, torch.float32).null(self.targets[f.split.train.key], sources), self.folds)
        excess, total = (torch.stack(values).sum(0) for values in zip(*sums))
        return (-excess / total).cpu().numpy()
