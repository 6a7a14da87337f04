"""Pool the folds of a regime: per-cell errors of the observed fits, and the skill of each permuted draw."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ctxq_assets.readout.arms import Arm, Selection
from ctxq_assets.readout.draws import PermutedTargets
from ctxq_assets.readout.fold import FoldSolver
from ctxq_assets.readout.parallel import each
from ctxq_assets.readout.permutations import Permutations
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
    """Returns coordinates by training set, and each tested cell's unreduced squared distance from its mean."""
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
        shape = self.layout.valid.shape
        ss_res, predicted = np.zeros((2, len(self.arms), *shape))
        ss_tot, actual = np.zeros((2, *shape))

        def fit_fold(fold: Fold) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            fit = self.solver(fold, torch.float64).fit(self.targets[fold.split.train.key])
            contexts, queries = fold.split.test[0].index

            def as_grid(cells: Tensor) -> np.ndarray:
                return cells.unflatten(-1, (contexts.size, queries.size)).cpu().numpy()

            ss_res[:, contexts, queries] = as_grid((fit.predictions - fit.actual).square().sum(2))
            predicted[:, contexts, queries] = as_grid(fit.predictions[..., 0])
            ss_tot[contexts, queries] = as_grid(fit.actual.square().sum(1))
            actual[contexts, queries] = as_grid(fit.actual[:, 0])
            return fit.penalty, fit.ladder, fit.mixture

        penalty, ladder, mixture = (np.stack(values, 1) for values in zip(*each(fit_fold, self.folds)))
        tested = ..., self.layout.tested
        return Scores(
            ss_res[tested], ss_tot[tested], predicted[tested], actual[tested], penalty, ladder.sum(1), mixture
        )

    @torch.inference_mode()
    def null(self, permutations: Permutations) -> np.ndarray:
        """Returns the skill of each arm in each draw: (arms, draws)."""
        if not len(permutations):
            return np.zeros((len(self.arms), 0))
        targets = [self.targets[fold.split.train.key] for fold in self.folds]
        permuted = PermutedTargets(self.layout.valid, self.folds, targets, permutations)

        def draw_fold(index: int) -> tuple[np.ndarray, np.ndarray]:
            solver = self.solver(self.folds[index], torch.float32)
            excess, total = np.empty((len(self.arms), len(permutations))), np.empty(len(permutations))
            size = min(solver.batch_size, len(permutations))
            while True:
                try:
                    for numbers, draws in permuted.batches(index, size):
                        excess[:, numbers], total[numbers] = (values.cpu().numpy() for values in solver.errors(draws))
                    return excess, total
                except torch.OutOfMemoryError:
                    if size == 1:
                        raise
                    size //= 2

        excess, total = (np.sum(values, 0) for values in zip(*each(draw_fold, range(len(self.folds)))))
        # With missing cells, a draw of a sparse trait can lose all its variance. It then has no skill.
        return -excess / np.where(total > 0, total, np.inf)
