"""A batch of folds, for every arm: the observed fit cell by cell, and the errors of permuted draws."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import torch
from torch import Tensor

from ctxq_assets.readout.arms import LADDER, Arm, Blend, Design, Selection, designs_of, parts_of
from ctxq_assets.readout.blend import cautious_weights, free_weights, overlaps
from ctxq_assets.readout.draws import Draws
from ctxq_assets.readout.features import stacked
from ctxq_assets.readout.ridge import lowest
from ctxq_assets.readout.screen import MOST_UNSETTLED, Screen
from ctxq_assets.readout.solver import Solution, SplitRidges
from ctxq_assets.readout.splits import Fold, Layout, Split
from ctxq_assets.readout.tiles import Region, Tiling

Coordinates = Mapping[str, Mapping[str, Tensor]]  # by part, then by the key of the training set


def splits_inside(layout: Layout, fold: Fold, arms: Mapping[str, Arm], selection: Selection) -> list[Split]:
    """Returns the splits of a fold's training set that choose its penalties or its blends' weights."""
    if selection == "nested":
        return layout.inner_splits(fold.split.train, fold.regime)
    if any(isinstance(arm, Blend) for arm in arms.values()):
        return [layout.blend_split(fold.split.train)]
    return []


def training_sets(
    layout: Layout, folds: Sequence[Fold], arms: Mapping[str, Arm], selection: Selection
) -> dict[str, list[Split]]:
    """Returns, by part, every split on whose training set it needs a basis."""
    outer = [fold.split for fold in folds]
    inside = [split for fold in folds for split in splits_inside(layout, fold, arms, selection)]
    fitted_inside = parts_of(arm for arm in arms.values() if selection == "nested" or isinstance(arm, Blend))
    return {part: outer + inside if part in fitted_inside else outer for part in parts_of(arms.values())}


@dataclass(frozen=True)
class FoldFit:
    """The observed fit of a batch of folds. A blend's penalty and ladder are NaN, as is any other arm's mixture."""

    positions: Tensor  # of the test cells, as in `Features`: (folds, cells)
    predictions: Tensor  # less the training mean: (arms, folds, cells, outputs)
    actual: Tensor  # likewise: (folds, cells, outputs)
    penalty: Tensor  # (arms, folds)
    ladder: Tensor  # the test error at each fixed penalty: (arms, folds, penalties)
    mixture: Tensor  # a blend's weights: (arms, folds, 2)
    weights: list[dict[str, Tensor]]  # by arm, then by part: (folds, columns, outputs)
    penalties: dict[Design, Tensor]  # (folds,)


@dataclass(frozen=True)
class _Solved:
    """Some draws on the outer split. Each tensor starts with (folds, draws)."""

    outer: Solution
    total: Tensor  # the test error of predicting the training mean
    choices: dict[Design, Tensor]  # the index of the penalty
    mixtures: dict[Blend, Tensor]  # the two weights, which the test cells never reach
    pooled: dict[Design, Tensor]  # under `nested`, the error on the inner splits at each penalty
    settled: Tensor  # (draws,): False where a screen leaves a choice in doubt


@dataclass(frozen=True)
class DrawErrors:
    """Some draws' test errors, summed over a batch of folds."""

    excess: Tensor  # each arm's, less the training mean's: (arms, draws)
    total: Tensor  # the training mean's: (draws,)
    settled: Tensor  # False where a draw must be solved again without the screen: (draws,)


class FoldSolver:
    """Its folds must have equally many splits inside them. `dtype` is that of the draws that it will be given."""

    def __init__(
        self,
        layout: Layout,
        folds: Sequence[Fold],
        coordinates: Coordinates,
        arms: Mapping[str, Arm],
        selection: Selection,
        dtype: torch.dtype,
    ) -> None:
        self.arms, self.selection, self.dtype = list(arms.values()), selection, dtype
        self.blends = [arm for arm in self.arms if isinstance(arm, Blend)]
        self.designs, blended = designs_of(self.arms), designs_of(self.blends)
        regions: list[Region] = []

        def add_regions(splits: Sequence[Split], wanted: Sequence[Design]) -> range:
            """Takes one split of each fold, and returns the numbers of its training set and its test sets."""
            own = {part: stacked([coordinates[part][s.train.key] for s in splits]) for part in parts_of(wanted)}
            first = len(regions)
            regions.extend(Region(cells, own) for cells in zip(*((split.train, *split.test) for split in splits)))
            return range(first, len(regions))

        outer = add_regions([fold.split for fold in folds], self.designs)
        fitted_inside = self.designs if selection == "nested" else blended
        by_fold = [splits_inside(layout, fold, arms, selection) for fold in folds]
        inside = [add_regions(splits, fitted_inside) for splits in zip(*by_fold, strict=True)]
        self.tiling = Tiling(layout, regions, dtype)
        features = self.tiling.features
        self.outer = SplitRidges(features, outer, self.designs, blended, selection, dtype)
        self.inner = [SplitRidges(features, own, fitted_inside, blended, selection, dtype) for own in inside]

    @property
    def values_a_draw(self) -> int:
        """Counts the values, for each output, that one draw's products and margins hold."""
        columns = sum(stack.shape[3] for features in self.tiling.features for stack in features.stacks.values())
        margins = sum(sum(features.valid.shape[1:]) for features in self.tiling.features)
        return len(self.outer.train.count) * (columns + margins)

    def fit(self, targets: Tensor) -> FoldFit:
        """`targets` is (folds, contexts, queries, outputs), each in its own fold's basis."""
        draws, test = Draws.observed(targets.to(self.dtype)), self.outer.tests[0]
        solved = self._solve(draws, self.tiling)
        penalties = {design: self.outer.penalties[choice[:, 0]] for design, choice in solved.choices.items()}
        plain = {design: self.outer.weights(solved.outer, design, choice) for design, choice in solved.choices.items()}
        shape = len(self.arms), len(targets)
        penalty, ladder, mixture = (test.count.new_full(shape + more, torch.nan) for more in ((), (len(LADDER),), (2,)))
        predictions = test.count.new_zeros(len(self.arms), *test.valid.shape, targets.shape[3])
        weights = []
        for row, arm in enumerate(self.arms):
            if isinstance(arm, Blend):
                mixture[row] = solved.mixtures[arm][:, 0]
                weights.append(_blended(plain[arm.first], plain[arm.second], mixture[row]))
            else:
                penalty[row] = penalties[arm]
                ladder[row] = solved.total + self.outer.excess(solved.outer, arm)[:, 0, : len(LADDER)]
                weights.append(plain[arm])
            for part, matrix in weights[row].items():
                values = test.values(part)
                predictions[row] += (values.flatten(1, 2) @ matrix).unflatten(1, values.shape[1:3])
        positions, valid = test.positions.flatten(1), test.valid.flatten(1)[..., None]
        actual = (draws.at(positions)[:, :, 0] - solved.outer.mean) * valid
        return FoldFit(
            positions, predictions.flatten(2, 3) * valid, actual, penalty, ladder, mixture, weights, penalties
        )

    @cached_property
    def rough_kinds(self) -> set[str]:
        """The kinds of part whose products on the inner splits a screen can do with roughly.

        A blend's weights need theirs in full, and a context's choice is too often close.
        """
        if self.selection != "nested" or not self.inner:
            return set()
        blended = {self.outer.train.places[part][0] for part in parts_of(self.blends)}
        return self.outer.train.stacks.keys() - blended - {"context"}

    def calibrate(self, sample: Draws) -> tuple[DrawErrors, Screen | None]:
        """Returns a sample's errors, and the screen that it calibrates, unless that would settle too few draws."""
        solved, rough = self._solve(sample, self.tiling), self._solve(sample, self._rough_tiling).pooled
        screen = Screen.of(solved.pooled, rough)
        is_of_use = (~screen.choose(rough)[1]).sum() <= MOST_UNSETTLED * sample.count
        return self._errors(solved), screen if is_of_use else None

    def errors(self, draws: Draws, screen: Screen | None = None) -> DrawErrors:
        return self._errors(self._solve(draws, self._rough_tiling if screen else self.tiling, screen))

    def _errors(self, solved: _Solved) -> DrawErrors:
        rows = []
        for arm in self.arms:
            if isinstance(arm, Blend):
                rows.append(overlaps(self.outer, solved.outer, arm, solved.choices).excess(solved.mixtures[arm]))
            else:
                excess = self.outer.excess(solved.outer, arm)
                rows.append(excess.gather(2, solved.choices[arm][..., None])[..., 0].double())
        return DrawErrors(torch.stack(rows).sum(1), solved.total.double().sum(0), solved.settled)

    @cached_property
    def _rough_tiling(self) -> Tiling:
        return self.tiling.rough({region for split in self.inner for region in split.regions}, self.rough_kinds)

    def _solve(self, draws: Draws, tiling: Tiling, screen: Screen | None = None) -> _Solved:
        sums, settled = draws.sums(tiling), draws.table.new_ones(draws.count, dtype=torch.bool)
        outer, test = self.outer.solve(sums), self.outer.tests[0]
        test_total = sums[self.outer.regions[1]].total
        offset = torch.linalg.vecdot(outer.mean, outer.mean * test.count[:, None, None].to(test_total) - 2 * test_total)
        total = draws.row_norms(test).sum(1) + offset
        inner = {split: split.solve(sums) for split in self.inner}
        if self.selection != "nested":
            choices = self.outer.choose(draws, outer, self.designs)
            return _Solved(outer, total, choices, self._free_mixtures(draws, inner), {}, settled)

        pooled = {design: total.new_zeros(*total.shape, len(LADDER)) for design in self.designs}
        for (split, solution), design in product(inner.items(), self.designs):
            pooled[design] += split.excess(solution, design)
        if screen:
            choices, settled = screen.choose(pooled)
        else:
            choices = {design: lowest(errors) for design, errors in pooled.items()}
        mixtures = {}
        for blend in self.blends:
            if inner:
                mixtures[blend] = cautious_weights([overlaps(*pair, blend, choices) for pair in inner.items()])
            else:  # missing cells can leave no inner split, and so no evidence for any weight
                mixtures[blend] = total.new_zeros(*total.shape, 2, dtype=torch.float64)
        return _Solved(outer, total, choices, mixtures, pooled, settled)

    def _free_mixtures(self, draws: Draws, inner: Mapping[SplitRidges, Solution]) -> dict[Blend, Tensor]:
        """Fits each blend's weights as the original study does, on one split with penalties of its own."""
        if not self.blends:
            return {}
        ((split, solution),) = inner.items()
        choices = split.choose(draws, solution, designs_of(self.blends))
        return {blend: free_weights(overlaps(split, solution, blend, choices)) for blend in self.blends}


def _blended(first: Mapping[str, Tensor], second: Mapping[str, Tensor], mixture: Tensor) -> dict[str, Tensor]:
    """Returns the weighted sum of two designs' weights, by part."""
    weights: dict[str, Tensor] = {}
    for by_part, share in zip((first, second), mixture.T):
        for part, matrix in by_part.items():
            weights[part] = weights.get(part, 0) + share[:, None, None] * matrix
    return weights
