"""Fit many designs on one split for a batch of draws, each draw choosing its own penalty."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ctxq_assets.readout.arms import LADDER, Design, Selection, parts_of, penalties_for
from ctxq_assets.readout.draws import Draws, Features
from ctxq_assets.readout.press import Press
from ctxq_assets.readout.query_groups import choose_by_query_groups
from ctxq_assets.readout.ridge import Moments, Ridge, lowest
from ctxq_assets.readout.splits import Layout, Split

Coordinates = Mapping[str, Mapping[str, Tensor]]  # by part, then by the key of the training set


@dataclass(frozen=True)
class Setting:
    layout: Layout
    coordinates: Coordinates
    regime: str
    selection: Selection
    dtype: torch.dtype


@dataclass(frozen=True)
class Solution:
    mean: Tensor  # the training mean: (draws, outputs)
    total: Tensor  # the test error of predicting it: (draws,)
    moments: list[Moments]  # each list has an entry for each ridge
    excess: list[Tensor]
    choice: list[Tensor]


class Solver:
    def __init__(self, setting: Setting, split: Split, designs: Sequence[Design], nest: bool = True) -> None:
        self.selection, parts = setting.selection, parts_of(designs)
        coordinates = [setting.coordinates[part][split.train.key] for part in parts]
        self.train, *self.tests = (
            Features(setting.layout, cells, coordinates, setting.dtype) for cells in (split.train, *split.test)
        )
        test_rows = torch.cat([test.rows for test in self.tests], 1)
        self.test_sums = test_rows.sum(1).to(setting.dtype)[..., None, None]
        self.penalties = test_rows.new_tensor(penalties_for(self.selection))

        # Designs without a per-cell part are batched apart, since they often need no rotation.
        per_cell = {part for part, values in zip(parts, coordinates) if 1 not in values.shape[:2]}
        batches: dict[tuple[int, bool], list[Design]] = {}
        for design in designs:
            batches.setdefault((len(design), len(design) > 1 and bool(per_cell & set(design))), []).append(design)
        self.slot = {design: (i, j) for i, batch in enumerate(batches.values()) for j, design in enumerate(batch)}
        self.batches, self.ridges = list(batches.values()), []
        for batch in batches.values():
            members = torch.tensor([[parts.index(part) for part in d] for d in batch], device=test_rows.device)
            self.ridges.append(Ridge(members, self.train.rows, test_rows, self.penalties, setting.dtype))

        self.press = [Press(ridge, self.train) for ridge in self.ridges if self.selection == "press"]
        splits = setting.layout.inner_splits(split.train, setting.regime) if nest and self.selection == "nested" else []
        self.inner = [Solver(setting, inner, designs, nest=False) for inner in splits]

    def solve(self, draws: Draws, given: Mapping[Design, Tensor] | None = None) -> Solution:
        """`given` has each design's penalty in each draw, if it is not to be chosen here."""
        mean, test_total, moments = self._moments(draws)
        excess = [ridge.excess(m) for ridge, m in zip(self.ridges, moments)]
        total = sum(draws.row_norms(test).sum(0) + test.count * mean.square().sum(1) for test in self.tests)
        total = total - 2 * (mean * test_total).sum(1)
        if given is None:
            return Solution(mean, total, moments, excess, self._choose(draws, moments, excess, mean))
        choice = [torch.stack([given[design] for design in batch]) for batch in self.batches]
        return Solution(mean, total, moments, excess, choice)

    def _moments(self, draws: Draws) -> tuple[Tensor, Tensor, list[Moments]]:
        train, *tests = (draws.sums(features) for features in (self.train, *self.tests))
        mean = train.total / self.train.count
        test = tests[0].products.addcmul_(self.test_sums, mean, value=-1)
        for more in tests[1:]:
            test += more.products
        moments = [ridge.moments(train.products, test) for ridge in self.ridges]
        return mean, torch.stack([sums.total for sums in tests]).sum(0), moments

    def _choose(self, draws: Draws, moments: list[Moments], excess: list[Tensor], mean: Tensor) -> list[Tensor]:
        if self.selection == "press":
            return [press.choose(draws, m, mean) for press, m in zip(self.press, moments)]
        if self.selection == "query_groups":
            return [choose_by_query_groups(ridge, self.train, draws) for ridge in self.ridges]
        if self.selection == "nested":
            pooled = [torch.zeros_like(errors) for errors in excess]
            for inner in self.inner:
                for errors, ridge, m in zip(pooled, inner.ridges, inner._moments(draws)[2]):
                    errors += ridge.excess(m)
            return [lowest(errors[..., : len(LADDER)]) for errors in pooled]
        fixed = penalties_for(self.selection).index(self.selection)
        return [torch.full(errors.shape[:2], fixed, device=errors.device) for errors in excess]

    def choice(self, solution: Solution, design: Design) -> Tensor:
        i, j = self.slot[design]
        return solution.choice[i][j]

    def weights(self, solution: Solution, design: Design) -> Tensor:
        i, j = self.slot[design]
        return self.ridges[i].weights(solution.moments[i], j, solution.choice[i][j])

    def test_rows(self, design: Design) -> Tensor:
        i, j = self.slot[design]
        return self.ridges[i].test_rows[j]

    def overlaps(self, solution: Solution, pair: Sequence[Design]) -> tuple[Tensor, Tensor]:
        """Inner products of two designs' test predictions: with each other, (draws, 2, 2), and the targets."""
        weights = [self.weights(solution, design) for design in pair]
        rows = [self.test_rows(design) for design in pair]

        def product(i: int, j: int) -> Tensor:
            turned = (rows[i].T @ rows[j]).to(weights[j]) @ weights[j].flatten(1)
            return torch.linalg.vecdot(weights[i], turned.view_as(weights[i])).sum(0)

        gram = [product(0, 0), between := product(0, 1), between, product(1, 1)]
        slots = (self.slot[design] for design in pair)
        cross = [(w * solution.moments[i].test[j]).sum((0, 2)) for w, (i, j) in zip(weights, slots)]
        return torch.stack(gram, 1).view(-1, 2, 2).double(), torch.stack(cross, 1).double()
