"""Fit many designs on one split for a batch of draws, each draw choosing its own penalty."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ctxq_assets.readout.arms import LADDER, Design, Selection, parts_of, penalties_for
from ctxq_assets.readout.draws import Draws
from ctxq_assets.readout.features import Features, kind_of
from ctxq_assets.readout.press import Press
from ctxq_assets.readout.query_groups import choose_by_query_groups
from ctxq_assets.readout.ridge import Moments, Ridge, lowest
from ctxq_assets.readout.splits import Layout, Split

Coordinates = Mapping[str, Mapping[str, Tensor]]  # by part, then by the key of the training set
NARROW = 32  # designs up to this wide share a batch, since padding them costs less than another call


@dataclass(frozen=True)
class Setting:
    layout: Layout
    coordinates: Coordinates
    regime: str
    selection: Selection
    dtype: torch.dtype


@dataclass(frozen=True)
class Solution:
    """One batch of draws on one split. Each list has an entry for each ridge, but `inner`, for each inner split."""

    mean: Tensor  # the training mean: (draws, outputs)
    total: Tensor  # the test error of predicting it: (draws,)
    moments: list[Moments]
    excess: list[Tensor]
    choice: list[Tensor]  # the index of each design's penalty: (designs, draws)
    inner: list[list[Moments]]


class SplitRidges:
    """The ridges of many designs on one split, in batches of like width."""

    def __init__(self, setting: Setting, split: Split, designs: Sequence[Design]) -> None:
        coordinates = {part: setting.coordinates[part][split.train.key] for part in parts_of(designs)}
        self.train = Features(setting.layout, split.train, coordinates, setting.dtype)
        self.tests = [Features(setting.layout, cells, coordinates, setting.dtype) for cells in split.test]
        test_rows = torch.cat([test.rows for test in self.tests])
        self._test_sums = test_rows.sum(0).to(setting.dtype)[:, None, None]
        self.penalties = test_rows.new_tensor(penalties_for(setting.selection))

        batches: dict[tuple[int, bool], list[Design]] = {}
        for design in designs:
            width = max(NARROW, sum(coordinates[part].shape[2] for part in design))
            # Only a per-cell part beside another needs a rotation on a complete grid, so those are batched apart.
            rotated = len(design) > 1 and any(kind_of(coordinates[part]) == "cell" for part in design)
            batches.setdefault(((width - 1).bit_length(), rotated), []).append(design)
        self.slot = {design: (i, j) for i, batch in enumerate(batches.values()) for j, design in enumerate(batch)}
        self.ridges = []
        for batch in batches.values():
            columns = [[self.train.columns[part] for part in design] for design in batch]
            self.ridges.append(Ridge(columns, self.train.rows, test_rows, self.penalties, setting.dtype))

    def moments(self, draws: Draws) -> tuple[Tensor, Tensor, list[Moments]]:
        """Returns the training mean, the sum of the test targets, and each ridge's moments."""
        train = draws.sums(self.train)
        tests = [draws.sums(features) for features in self.tests]
        mean = train.total / self.train.count
        test_products = tests[0].products.addcmul_(self._test_sums, mean, value=-1)
        for more in tests[1:]:
            test_products += more.products
        moments = [ridge.moments(train.products, test_products) for ridge in self.ridges]
        return mean, torch.stack([sums.total for sums in tests]).sum(0), moments

    def weights(self, moments: Sequence[Moments], design: Design, choice: Tensor) -> Tensor:
        """Returns a design's weights at each draw's penalty, in its eigenbasis: (columns, draws, outputs)."""
        i, j = self.slot[design]
        return self.ridges[i].weights(moments[i], j, choice)

    def test_rows(self, design: Design) -> Tensor:
        """Returns a design's test cells in its eigenbasis: (cells, columns)."""
        i, j = self.slot[design]
        return self.ridges[i].test_rows[j]


class Solver(SplitRidges):
    """The ridges of one split, with the means to choose their penalties."""

    def __init__(self, setting: Setting, split: Split, designs: Sequence[Design]) -> None:
        super().__init__(setting, split, designs)
        self.selection = setting.selection
        self.press: list[Press] = []
        self.inner: list[SplitRidges] = []
        if self.selection == "press":
            self.press = [Press(ridge, self.train) for ridge in self.ridges]
        if self.selection == "nested":
            splits = setting.layout.inner_splits(split.train, setting.regime)
            self.inner = [SplitRidges(setting, inner, designs) for inner in splits]

    def solve(self, draws: Draws) -> Solution:
        mean, test_sum, moments = self.moments(draws)
        excess = [ridge.excess(own) for ridge, own in zip(self.ridges, moments)]
        total = sum(draws.row_norms(test).sum(0) + test.count * mean.square().sum(1) for test in self.tests)
        total = total - 2 * (mean * test_sum).sum(1)
        inner = [split.moments(draws)[2] for split in self.inner]
        if self.selection == "press":
            choice = [press.choose(draws, own, mean) for press, own in zip(self.press, moments)]
        elif self.selection == "query_groups":
            choice = [choose_by_query_groups(ridge, self.train, draws) for ridge in self.ridges]
        elif self.selection == "nested":
            choice = self._choose_by_inner_splits(inner, excess)
        else:
            fixed = penalties_for(self.selection).index(self.selection)
            choice = [torch.full(errors.shape[:2], fixed, device=errors.device) for errors in excess]
        return Solution(mean, total, moments, excess, choice, inner)

    def _choose_by_inner_splits(self, inner: Sequence[Sequence[Moments]], like: Sequence[Tensor]) -> list[Tensor]:
        # An inner split has fewer rows, so its designs can be narrower and batched otherwise.
        pooled = [torch.zeros_like(errors) for errors in like]
        for split, moments in zip(self.inner, inner):
            excess = [ridge.excess(own) for ridge, own in zip(split.ridges, moments)]
            for design, (i, j) in self.slot.items():
                inner_i, inner_j = split.slot[design]
                pooled[i][j] += excess[inner_i][inner_j]
        return [lowest(errors[..., : len(LADDER)]) for errors in pooled]

    def choice(self, solution: Solution, design: Design) -> Tensor:
        """Returns the index of a design's penalty in each draw."""
        i, j = self.slot[design]
        return solution.choice[i][j]

    def excess(self, solution: Solution, design: Design) -> Tensor:
        """Returns a design's test error less the training mean's, at every penalty: (draws, penalties)."""
        i, j = self.slot[design]
        return solution.excess[i][j]
