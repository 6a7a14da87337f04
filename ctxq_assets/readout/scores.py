"""Pool the folds of a regime: per-cell errors of the observed fits, and the skill of each permuted draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ctxq_assets.readout.arms import LADDER, Arm, Selection, parts_of
from ctxq_assets.readout.draws import PermutedTargets
from ctxq_assets.readout.features import stacked
from ctxq_assets.readout.fold import Coordinates, DrawErrors, FoldSolver, splits_inside
from ctxq_assets.readout.parallel import default_device, each
from ctxq_assets.readout.permutations import AxisPermutations, Permutations
from ctxq_assets.readout.reduction import PartRows
from ctxq_assets.readout.screen import FEWEST_DRAWS, SAMPLE
from ctxq_assets.readout.splits import Fold, Layout, Split

FOLD_VALUES = {"cpu": 2**17, "cuda": 2**20}  # of one part's coordinates, over a batch of folds
DRAW_VALUES = {"cpu": 2**23, "cuda": 2**27}  # of the arrays that the draws of one call make
FEWEST_OUTPUTS = 16  # with fewer, the size of a draw's arrays no longer falls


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


def reduce_targets(rows: PartRows, folds: Sequence[Fold]) -> tuple[dict[str, Tensor], np.ndarray]:
    """Returns coordinates by training set, and each tested cell's unreduced squared distance from its mean."""
    layout = rows.layout
    # A draw can move any cell's target into a fold, so all of them are projected.
    reduced = rows.reduce([Split(fold.split.train, (layout.whole,)) for fold in folds])
    ambient = np.zeros(layout.valid.shape)
    for fold in folds:
        test = fold.split.test[0]
        ambient[test.index] = rows.distances(reduced[fold.split.train.key].basis.mean, test)
    return {key: one.coordinates for key, one in reduced.items()}, ambient[:, layout.tested]


@dataclass(frozen=True)
class Readout:
    """Reduced targets and features of one layer, and the arms to fit to them."""

    layout: Layout
    folds: list[Fold]
    targets: Mapping[str, Tensor]
    coordinates: Coordinates
    arms: Mapping[str, Arm]
    selection: Selection

    def batches(self) -> list[list[int]]:
        """Returns the numbers of the folds that are solved together. Small ones share the cost of each call."""
        alike: dict[int, list[int]] = {}
        # The largest come first, so that no core is left alone with one at the end.
        for number, fold in sorted(enumerate(self.folds), key=lambda pair: -len(pair[1].split.train.contexts)):
            alike.setdefault(len(splits_inside(self.layout, fold, self.arms, self.selection)), []).append(number)
        first = self.folds[0].split.train.key
        rank = max(self.coordinates[part][first].shape[2] for part in parts_of(self.arms.values()))
        most = max(1, FOLD_VALUES[default_device().type] // (self.layout.valid.size * rank))
        return [batch.tolist() for own in alike.values() for batch in np.array_split(own, -(-len(own) // most))]

    def solver(self, batch: Sequence[int], dtype: torch.dtype) -> FoldSolver:
        folds = [self.folds[number] for number in batch]
        return FoldSolver(self.layout, folds, self.coordinates, self.arms, self.selection, dtype)

    @torch.inference_mode()
    def fit(self) -> Scores:
        """Returns the observed fit."""
        arms, folds, cells = len(self.arms), len(self.folds), self.layout.valid.size
        ss_res, predicted = np.zeros((2, arms, cells + 1))  # missing cells land in the last place
        ss_tot, actual = np.zeros((2, cells + 1))
        penalty, ladder, mixture = (np.empty((arms, folds, *more)) for more in ((), (len(LADDER),), (2,)))

        def fit_batch(batch: list[int]) -> None:
            fit = self.solver(batch, torch.float64).fit(self._targets(batch))
            tested = fit.positions.cpu().numpy()
            ss_res[:, tested] = (fit.predictions - fit.actual).square_().sum(3).cpu().numpy()
            predicted[:, tested] = fit.predictions[..., 0].cpu().numpy()
            ss_tot[tested] = fit.actual.square().sum(2).cpu().numpy()
            actual[tested] = fit.actual[..., 0].cpu().numpy()
            for whole, own in ((penalty, fit.penalty), (ladder, fit.ladder), (mixture, fit.mixture)):
                whole[:, batch] = own.cpu().numpy()

        def as_grid(values: np.ndarray) -> np.ndarray:
            return values[..., :-1].reshape(*values.shape[:-1], *self.layout.valid.shape)[..., self.layout.tested]

        each(fit_batch, self.batches())
        grids = as_grid(ss_res), as_grid(ss_tot), as_grid(predicted), as_grid(actual)
        return Scores(*grids, penalty, ladder.sum(1), mixture)

    @torch.inference_mode()
    def null(self, permutations: Permutations) -> np.ndarray:
        """Returns the skill of each arm in each draw: (arms, draws)."""
        if not len(permutations):
            return np.zeros((len(self.arms), 0))
        permuted = PermutedTargets(self.layout.valid, self.folds, self._targets(range(len(self.folds))), permutations)
        by_batch = each(lambda batch: self._drawn_errors(batch, permuted), self.batches())
        excess, total = (np.sum(values, 0) for values in zip(*by_batch))
        # With missing cells, a draw of a sparse trait can lose all its variance. It then has no skill.
        return -excess / np.where(total > 0, total, np.inf)

    def _drawn_errors(self, batch: list[int], permuted: PermutedTargets) -> tuple[np.ndarray, np.ndarray]:
        """Returns the `excess` and the `total` of all draws on one batch of folds."""
        solver, count, table = self.solver(batch, torch.float32), len(permuted.permutations), permuted.unmoved.table
        excess, total, settled = np.empty((len(self.arms), count)), np.empty(count), np.zeros(count, bool)
        size = DRAW_VALUES[table.device.type] // (solver.values_a_draw * max(FEWEST_OUTPUTS, table.shape[1]))
        size = int(np.clip(size, 2, count))

        def keep(numbers: np.ndarray, errors: DrawErrors) -> None:
            excess[:, numbers], total[numbers] = errors.excess.cpu().numpy(), errors.total.cpu().numpy()
            settled[numbers] = errors.settled.cpu().numpy()

        screen = None
        # Shuffled cells have no context or query means to go by.
        moves_axes = isinstance(permuted.permutations, AxisPermutations)
        if "cell" in solver.rough_kinds and moves_axes and count >= FEWEST_DRAWS and len(batch) == 1:
            numbers, sample = next(permuted.batches(batch, np.arange(SAMPLE), SAMPLE))
            errors, screen = solver.calibrate(sample)
            keep(numbers, errors)
        while not settled.all():
            try:
                for numbers, draws in permuted.batches(batch, np.flatnonzero(~settled), size):
                    keep(numbers, solver.errors(draws, screen))
                screen = None
            except torch.OutOfMemoryError:
                if size == 1:
                    raise
                size //= 2
        return excess, total

    def _targets(self, batch: Sequence[int]) -> Tensor:
        return stacked([self.targets[self.folds[number].split.train.key] for number in batch])
