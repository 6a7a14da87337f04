"""One fold of every arm: the observed fit cell by cell, and the errors of permuted draws."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ctxq_assets.readout.arms import LADDER, Arm, Blend, Selection, designs_of, parts_of
from ctxq_assets.readout.draws import Draws, source_grid
from ctxq_assets.readout.solver import Setting, Solution, Solver
from ctxq_assets.readout.splits import Cells, Fold, Layout

BATCH_VALUES = {"cpu": 2**21, "cuda": 2**25}  # of the widest array that a batch of draws makes


def training_sets(
    layout: Layout, folds: list[Fold], arms: Mapping[str, Arm], selection: Selection
) -> dict[str, list[Cells]]:
    """Every set of cells on which each part needs a basis."""
    blended = parts_of(arm for arm in arms.values() if isinstance(arm, Blend))

    def within(train: Cells, regime: str) -> list[Cells]:
        inner = layout.inner_splits(train, regime) if selection == "nested" else []
        return [train, *(split.train for split in inner)]

    plain = [cells for fold in folds for cells in within(fold.split.train, fold.regime)]
    blend = [layout.blend_split(fold.split.train).train for fold in folds if blended]
    return {part: plain + blend if part in blended else plain for part in parts_of(arms.values())}


@dataclass(frozen=True)
class FoldFit:
    """By arm, in order. A blend has no penalty or ladder, and only a blend has a mixture."""

    predictions: Tensor  # less the training mean: (arms, test cells, outputs)
    actual: Tensor  # likewise: (test cells, outputs)
    penalty: np.ndarray  # (arms,)
    ladder: np.ndarray  # the test error at each fixed penalty: (arms, penalties)
    mixture: np.ndarray  # (arms, 2)


class FoldSolver:
    def __init__(self, setting: Setting, fold: Fold, arms: Mapping[str, Arm]) -> None:
        self.setting, self.arms = setting, list(arms.values())
        self.solver = Solver(setting, fold.split, designs_of(self.arms))
        self.blends = [arm for arm in self.arms if isinstance(arm, Blend)]
        if self.blends:
            self.inner = Solver(
                setting, setting.layout.blend_split(fold.split.train), designs_of(self.blends), nest=False
            )

    def _mixtures(self, draws: Draws, outer: Solution) -> dict[Blend, Tensor]:
        """Each blend's least-squares weights on the inner split: (draws, 2)."""
        if not self.blends:
            return {}
        # `nested` can shrink an inner fit a millionfold. Weights that undid that would blow up the outer fit.
        penalties = {design: self.solver.choice(outer, design) for design in self.inner.slot}
        solution, mixtures = self.inner.solve(draws, penalties if self.setting.selection == "nested" else None), {}
        for blend in self.blends:
            gram, cross = self.inner.overlaps(solution, (blend.first, blend.second))
            # Scaled first: one prediction can be shrunk a millionfold more than the other.
            sizes = gram.diagonal(dim1=1, dim2=2)
            scale = torch.where(sizes > 0, sizes.rsqrt(), 0)
            inverse = torch.linalg.pinv(gram * scale[:, None] * scale[..., None], rtol=1e-10, hermitian=True)
            mixtures[blend] = scale * (inverse @ (scale * cross)[..., None])[..., 0]
        return mixtures

    def fit(self, targets: Tensor) -> FoldFit:
        solver, test = self.solver, self.solver.tests[0]
        targets = targets.to(self.setting.dtype)
        draws = next(Draws.batches(targets, source_grid(self.setting.layout, None, targets.device), 1))
        self.solution = solution = solver.solve(draws)
        mixtures = self._mixtures(draws, solution)
        plain = {d: solver.test_rows(d) @ solver.weights(solution, d)[:, 0] for d in solver.slot}
        penalty, mixture = np.full(len(self.arms), np.nan), np.full((len(self.arms), 2), np.nan)
        ladder = np.full((len(self.arms), len(LADDER)), np.nan)
        chosen = [solver.penalties[choice[:, 0]].tolist() for choice in solution.choice]
        errors = [(solution.total + excess[:, 0, : len(LADDER)]).cpu().numpy() for excess in solution.excess]
        predictions = []
        for row, arm in enumerate(self.arms):
            if isinstance(arm, Blend):
                mixture[row] = a, b = mixtures[arm][0].tolist()
                predictions.append(a * plain[arm.first] + b * plain[arm.second])
            else:
                i, j = solver.slot[arm]
                penalty[row], ladder[row] = chosen[i][j], errors[i][j]
                predictions.append(plain[arm])
        actual = (draws.targets[test.positions] - solution.mean) * test.valid.view(-1, 1)
        return FoldFit(torch.stack(predictions), actual, penalty, ladder, mixture)

    def null(self, targets: Tensor, sources: Tensor) -> tuple[Tensor, Tensor]:
        """Each draw's test error less the training mean's, (arms, draws), and the latter, (draws,)."""
        solver, valid = self.solver, self.solver.train.valid.new_tensor(self.setting.layout.valid)
        # Centring on all cells keeps each draw's mean small, which tightens the PRESS bound.
        targets = (targets - targets.sum((0, 1)) / valid.sum()) * valid[..., None]
        widest = max(ridge.squares.numel() * ridge.squares.shape[1] for ridge in solver.ridges)
        size = max(8, BATCH_VALUES[targets.device.type] // widest // 8 * 8)
        excess, totals = [], []
        for draws in Draws.batches(targets, sources, size):
            solution = solver.solve(draws)
            mixtures = self._mixtures(draws, solution)
            chosen = [e.gather(2, c[..., None])[..., 0].double() for e, c in zip(solution.excess, solution.choice)]
            rows = []
            for arm in self.arms:
                if isinstance(arm, Blend):
                    gram, cross = solver.overlaps(solution, (arm.first, arm.second))
                    mixture = mixtures[arm]
                    rows.append((mixture * ((gram @ mixture[..., None])[..., 0] - 2 * cross)).sum(1))
                else:
                    i, j = solver.slot[arm]
                    rows.append(chosen[i][j])
            excess.append(torch.stack(rows))
            totals.append(solution.total.double())
        return torch.cat(excess, 1), torch.cat(totals)
