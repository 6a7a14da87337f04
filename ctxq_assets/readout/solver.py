"""Fit many designs on one split of a batch of folds, with each draw choosing its own penalty."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ctxq_assets.readout.arms import Design, Selection, penalties_for
from ctxq_assets.readout.draws import Draws, Sums
from ctxq_assets.readout.features import Features
from ctxq_assets.readout.press import Press
from ctxq_assets.readout.query_groups import choose_by_query_groups
from ctxq_assets.readout.ridge import Moments, Ridge


@dataclass(frozen=True)
class Solution:
    """Some draws on one split."""

    mean: Tensor  # the training mean: (folds, draws, outputs)
    moments: dict[Design, Moments]


class SplitRidges:
    """The ridges of many designs on one split. `regions` numbers its training set and then its test sets."""

    def __init__(
        self,
        features: Sequence[Features],
        regions: Sequence[int],
        designs: Sequence[Design],
        selection: Selection,
        dtype: torch.dtype,
    ) -> None:
        self.regions, self.selection = regions, selection
        self.train, *self.tests = (features[region] for region in regions)
        self.penalties = self.train.count.new_tensor(penalties_for(selection))
        self.ridges = {design: Ridge(design, self.train, self.tests, self.penalties, dtype) for design in designs}
        self._test_sums = {
            kind: torch.stack([test.sums[kind] for test in self.tests]).sum(0).to(dtype) for kind in self.train.stacks
        }
        self._test_grams: dict[tuple[Design, Design], Tensor] = {}
        self._press: dict[Design, Press] = {}

    def solve(self, sums: Sequence[Sums]) -> Solution:
        """Takes the sums of all regions, and uses up those of its own test sets."""
        train, test, *more = (sums[region] for region in self.regions)
        mean = train.total / self.train.count[:, None, None].to(train.total)
        for kind, products in test.products.items():
            products.addcmul_(self._test_sums[kind][..., None, None], mean[:, None, :, : products.shape[3]], value=-1)
            for other in more:
                products += other.products[kind]

        def by_part(found: Sums, design: Design) -> list[Tensor]:
            return [found.products[kind][:, columns] for kind, columns in map(self.train.places.__getitem__, design)]

        moments = {
            design: ridge.moments(by_part(train, design), by_part(test, design))
            for design, ridge in self.ridges.items()
        }
        return Solution(mean, moments)

    def test_gram(self, first: Design, second: Design) -> Tensor:
        """Returns AᵀB, for two designs' test rows, each in its own eigenbasis."""
        if (first, second) not in self._test_grams:
            self._test_grams[first, second] = self.ridges[first].test_gram(self.ridges[second])
        return self._test_grams[first, second]

    def choose(self, draws: Draws, solution: Solution) -> dict[Design, Tensor]:
        """Returns the index of each design's penalty, (folds, draws), under any rule but `nested`."""
        if self.selection == "press":
            self._press = self._press or {design: Press(ridge) for design, ridge in self.ridges.items()}
            norms = draws.row_norms(self.train)
            return {
                design: press.choose(draws, norms, solution.moments[design], solution.mean)
                for design, press in self._press.items()
            }
        if self.selection == "query_groups":
            return {design: choose_by_query_groups(ridge, draws) for design, ridge in self.ridges.items()}
        fixed = penalties_for(self.selection).index(self.selection)
        return dict.fromkeys(self.ridges, torch.full(solution.mean.shape[:2], fixed, device=solution.mean.device))


class InnerRidges(SplitRidges):
    """One inner split of `nested`, which needs only each design's error.

    On a complete grid, a context's part and a query's do not change each other's weights, and their test predictions
    overlap only in their means. So the error of the two stitched together follows from their own ridges.
    """

    def __init__(
        self,
        features: Sequence[Features],
        regions: Sequence[int],
        designs: Sequence[Design],
        blended: Sequence[Design],
        dtype: torch.dtype,
    ) -> None:
        train, test = (features[region] for region in regions)
        fitted = list(blended)
        for design in designs:
            kinds = sorted(train.places[part][0] for part in design)
            if kinds == ["context", "query"] and train.is_complete and test.is_complete:
                fitted += [(part,) for part in design]
            else:
                fitted.append(design)
        super().__init__(features, regions, list(dict.fromkeys(fitted)), "nested", dtype)

    def excess(self, solution: Solution, design: Design) -> Tensor:
        """Returns a design's test error less the training mean's: (folds, draws, penalties)."""
        if design in self.ridges:
            return solution.moments[design].excess
        first, second = (self._summed_predictions(solution, part) for part in design)
        overlap = torch.linalg.vecdot(first, second).mT / self.tests[0].count[:, None, None].to(first)
        return solution.moments[design[:1]].excess + solution.moments[design[1:]].excess + 2 * overlap

    def _summed_predictions(self, solution: Solution, part: str) -> Tensor:
        """Returns the sum of a part's own test predictions: (folds, penalties, draws, outputs)."""
        kind, columns = self.train.places[part]
        gains, products = self.ridges[(part,)].gains, solution.moments[(part,)].products
        summed = (gains * self.tests[0].sums[kind][:, None, columns]).to(gains) @ products.flatten(2)
        return summed.unflatten(2, products.shape[2:])


def pooled_errors(inner: Mapping[InnerRidges, Solution], outer: Solution) -> dict[Design, Tensor]:
    """Returns each design's error on all inner splits, less the training mean's: (folds, draws, penalties)."""
    pooled = {design: torch.zeros_like(moments.size) for design, moments in outer.moments.items()}
    for split, solution in inner.items():
        for design in pooled:
            pooled[design] += split.excess(solution, design)
    return pooled
