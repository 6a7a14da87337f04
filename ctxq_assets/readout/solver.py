"""Fit many designs on one split of a batch of folds, with each draw choosing its own penalty."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ctxq_assets.readout.arms import Design, Selection, penalties_for
from ctxq_assets.readout.draws import Draws, Sums
from ctxq_assets.readout.features import Features
from ctxq_assets.readout.press import PressChoice
from ctxq_assets.readout.query_groups import choose_by_query_groups
from ctxq_assets.readout.ridge import Moments, Ridge


@dataclass(frozen=True)
class Solution:
    """Some draws on one split."""

    mean: Tensor  # the training mean: (folds, draws, outputs)
    moments: dict[Design, Moments]  # of each design that has a ridge


class SplitRidges:
    """The ridges of many designs on one split.

    On a complete grid, a context's part and a query's do not change each other's weights, and their test predictions
    overlap only in their means. So the two stitched together need no ridge but their own.

    Args:
        regions: the numbers, among `features`, of the training set and then of the test sets.
        blended: those of the `designs` that a blend needs a ridge of.
    """

    def __init__(
        self,
        features: Sequence[Features],
        regions: Sequence[int],
        designs: Sequence[Design],
        blended: Sequence[Design],
        selection: Selection,
        dtype: torch.dtype,
    ) -> None:
        self.regions, self.selection = regions, selection
        self.train, *self.tests = (features[region] for region in regions)
        self.penalties = self.train.count.new_tensor(penalties_for(selection))
        fitted = list(blended)
        for design in designs:
            fitted += [(part,) for part in design] if self._adds_up(design) else [design]
        self.ridges = {d: Ridge(d, self.train, self.tests, self.penalties, dtype) for d in dict.fromkeys(fitted)}
        self._test_sums = {
            kind: torch.stack([test.sums[kind] for test in self.tests]).sum(0).to(dtype) for kind in self.train.stacks
        }
        self._test_grams: dict[tuple[Design, Design], Tensor] = {}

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

        forms = {design: ridge.size_forms for design, ridge in self.ridges.items()}
        if self.selection == "press" and mean.shape[1] > 1:  # for one draw, the bound costs more than it saves
            forms = self._press.bound.forms
        moments = {
            design: ridge.moments(by_part(train, design), by_part(test, design), forms[design])
            for design, ridge in self.ridges.items()
        }
        return Solution(mean, moments)

    def excess(self, solution: Solution, design: Design) -> Tensor:
        """Returns a design's test error less the training mean's: (folds, draws, penalties)."""
        if design in self.ridges:
            return solution.moments[design].excess
        own = [solution.moments[(part,)] for part in design]
        outputs = min(moments.products.shape[3] for moments in own)  # rough products cover fewer
        first, second = (self._summed_predictions(solution, part)[..., :outputs] for part in design)
        overlap = torch.linalg.vecdot(first, second).mT / self.tests[0].count[:, None, None].to(first)
        return own[0].excess + own[1].excess + 2 * overlap

    def weights(self, solution: Solution, design: Design, choice: Tensor) -> dict[str, Tensor]:
        """Returns the first draw's weights on each part's own coordinates: (folds, columns, outputs)."""
        if design not in self.ridges:
            return self.weights(solution, design[:1], choice) | self.weights(solution, design[1:], choice)
        ridge = self.ridges[design]
        return ridge.by_part(ridge.weights(solution.moments[design], choice)[:, :, 0])

    def test_gram(self, first: Design, second: Design) -> Tensor:
        """Returns AᵀB, for two designs' test rows, each in its own eigenbasis."""
        if (first, second) not in self._test_grams:
            self._test_grams[first, second] = self.ridges[first].test_gram(self.ridges[second])
        return self._test_grams[first, second]

    def choose(self, draws: Draws, solution: Solution, designs: Sequence[Design]) -> dict[Design, Tensor]:
        """Returns the index of each design's penalty, (folds, draws), under any rule but `nested`."""
        if self.selection == "press":
            return self._press.choose(draws, solution.moments, solution.mean)
        if self.selection == "query_groups":
            return {design: choose_by_query_groups(self.ridges[design], draws) for design in designs}
        fixed = penalties_for(self.selection).index(self.selection)
        return dict.fromkeys(designs, torch.full(solution.mean.shape[:2], fixed, device=solution.mean.device))

    @cached_property
    def _press(self) -> PressChoice:
        return PressChoice(list(self.ridges.values()))

    def _adds_up(self, design: Design) -> bool:
        """Says whether a design follows from its parts' ridges. Leaving cells out would need its own."""
        if self.selection in ("press", "query_groups") or len(self.tests) > 1:
            return False
        kinds = sorted(self.train.places[part][0] for part in design)
        return kinds == ["context", "query"] and self.train.is_complete and self.tests[0].is_complete

    def _summed_predictions(self, solution: Solution, part: str) -> Tensor:
        """Returns the sum of a part's own test predictions: (folds, penalties, draws, outputs)."""
        kind, columns = self.train.places[part]
        gains, products = self.ridges[(part,)].gains, solution.moments[(part,)].products
        summed = (gains * self._test_sums[kind][:, None, columns]) @ products.flatten(2)
        return summed.unflatten(2, products.shape[2:])
