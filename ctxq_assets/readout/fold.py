"""One fold of every arm: the observed fit cell by cell, and the errors of permuted draws."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ctxq_assets.readout.arms import LADDER, Arm, Blend, Design, Selection, designs_of, parts_of
from ctxq_assets.readout.blend import cautious_weights, free_weights, overlaps
from ctxq_assets.readout.draws import Draws
from ctxq_assets.readout.solver import Setting, Solution, Solver
from ctxq_assets.readout.splits import Cells, Fold, Layout

BATCH_VALUES = {"cpu": 2**21, "cuda": 2**25}  # of the widest array that a batch of draws makes


def training_sets(
    layout: Layout, folds: Sequence[Fold], arms: Mapping[str, Arm], selection: Selection
) -> dict[str, list[Cells]]:
    """Returns, by part, every set of cells on which it needs a basis."""
    outer = [fold.split.train for fold in folds]
    sets = {part: list(outer) for part in parts_of(arms.values())}
    if selection == "nested":
        inner = [split.train for fold in folds for split in layout.inner_splits(fold.split.train, fold.regime)]
        return {part: outer + inner for part in sets}
    for part in parts_of(arm for arm in arms.values() if isinstance(arm, Blend)):
        sets[part] += [layout.blend_split(train).train for train in outer]
    return sets


@dataclass(frozen=True)
class FoldFit:
    """The observed fit, by arm in order. A blend's penalty and ladder are NaN, as is any other arm's mixture."""

    predictions: Tensor  # less the training mean: (arms, test cells, outputs)
    actual: Tensor  # likewise: (test cells, outputs)
    penalty: np.ndarray  # (arms,)
    ladder: np.ndarray  # the test error at each fixed penalty: (arms, penalties)
    mixture: np.ndarray  # a blend's weights: (arms, 2)
    weights: dict[Design, Tensor]  # in each design's eigenbasis: (columns, outputs)
    penalties: dict[Design, float]


class FoldSolver:
    def __init__(self, setting: Setting, fold: Fold, arms: Mapping[str, Arm]) -> None:
        self.setting, self.arms = setting, list(arms.values())
        self.solver = Solver(setting, fold.split, designs_of(self.arms))
        self.blends = [arm for arm in self.arms if isinstance(arm, Blend)]
        if self.blends and setting.selection != "nested":
            self.blend_solver = Solver(setting, setting.layout.blend_split(fold.split.train), designs_of(self.blends))

    @property
    def batch_size(self) -> int:
        """How many draws to solve at once."""
        widest = max(ridge.squares.numel() * ridge.squares.shape[1] for ridge in self.solver.ridges)
        return max(8, BATCH_VALUES[self.solver.penalties.device.type] // widest // 8 * 8)

    def fit(self, targets: Tensor) -> FoldFit:
        """`targets` is (contexts, queries, outputs), in this fold's basis."""
        solver, test = self.solver, self.solver.tests[0]
        draws = Draws.observed(targets.to(self.setting.dtype))
        solution = solver.solve(draws)
        mixtures = self._mixtures(draws, solution)
        choices = {design: solver.choice(solution, design) for design in solver.slot}
        weights = {design: solver.weights(solution.moments, design, choices[design])[:, 0] for design in choices}
        penalties = {design: float(solver.penalties[choice[0]]) for design, choice in choices.items()}
        plain = {design: solver.test_rows(design) @ weights[design] for design in weights}

        penalty, mixture = np.full(len(self.arms), np.nan), np.full((len(self.arms), 2), np.nan)
        ladder = np.full((len(self.arms), len(LADDER)), np.nan)
        predictions = []
        for row, arm in enumerate(self.arms):
            if isinstance(arm, Blend):
                mixture[row] = first, second = mixtures[arm][0].tolist()
                predictions.append(first * plain[arm.first] + second * plain[arm.second])
            else:
                penalty[row] = penalties[arm]
                ladder[row] = (solution.total + solver.excess(solution, arm)[0, : len(LADDER)]).cpu().numpy()
                predictions.append(plain[arm])
        actual = (draws.table[test.positions] - solution.mean) * test.valid.view(-1, 1)
        return FoldFit(torch.stack(predictions), actual, penalty, ladder, mixture, weights, penalties)

    def errors(self, draws: Draws) -> tuple[Tensor, Tensor]:
        """Returns each draw's test error less the training mean's, (arms, draws), and the latter, (draws,)."""
        solver = self.solver
        solution = solver.solve(draws)
        mixtures = self._mixtures(draws, solution)
        rows = []
        for arm in self.arms:
            if isinstance(arm, Blend):
                tested = overlaps(solver, solution.moments, arm, _choices(solver, solution, arm))
                rows.append(tested.excess(mixtures[arm]))
            else:
                choice = solver.choice(solution, arm)
                rows.append(solver.excess(solution, arm).gather(1, choice[:, None])[:, 0].double())
        return torch.stack(rows), solution.total.double()

    def _mixtures(self, draws: Draws, outer: Solution) -> dict[Blend, Tensor]:
        """Returns each blend's weights, (draws, 2), which the test cells never reach."""
        if not self.blends:
            return {}
        if self.setting.selection == "nested":
            return {blend: self._nested_mixture(outer, blend) for blend in self.blends}
        solver = self.blend_solver
        solution = solver.solve(draws)
        return {
            blend: free_weights(overlaps(solver, solution.moments, blend, _choices(solver, solution, blend)))
            for blend in self.blends
        }

    def _nested_mixture(self, outer: Solution, blend: Blend) -> Tensor:
        if not outer.inner:  # missing cells can leave no inner split, and so no evidence for any weight
            return outer.mean.new_zeros(len(outer.mean), 2, dtype=torch.float64)
        choices = _choices(self.solver, outer, blend)
        splits = zip(self.solver.inner, outer.inner)
        return cautious_weights([overlaps(split, moments, blend, choices) for split, moments in splits])


def _choices(solver: Solver, solution: Solution, blend: Blend) -> list[Tensor]:
    return [solver.choice(solution, blend.first), solver.choice(solution, blend.second)]
