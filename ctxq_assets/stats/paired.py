"""Differences between two models on one grid. Both are resampled by the same draws, so that what they share cancels."""

from dataclasses import dataclass

import numpy as np

from ctxq_assets.stats.bootstrap import Resampler
from ctxq_assets.stats.design import FAMILIES_TO_HOLD_OUT
from ctxq_assets.stats.shares import LeftOutShares
from ctxq_assets.stats.student import t_quantile

Ratio = tuple[np.ndarray, np.ndarray]  # by cell: the terms of its numerator and of its denominator


@dataclass(frozen=True)
class Difference:
    """The second model's figure less the first's, with its 95% interval."""

    first: float
    second: float
    low: float
    high: float

    @property
    def value(self) -> float:
        return self.second - self.first


def ratio_difference(resampler: Resampler, first: Ratio, second: Ratio, over_families: bool) -> Difference:
    """Returns the difference of two ratios of sums, such as skills or means. Missing cells are zero in both terms.

    With `over_families`, the interval is `Resampler.estimate`'s two-way one. Otherwise it is `over_queries`'s.
    """
    sums = np.array([[resampler.by_pair(cells) for cells in ratio] for ratio in (first, second)])
    whole = sums.sum((2, 3))
    values = whole[:, 0] / whole[:, 1]
    if over_families:
        count = max(2, int(sums[:, 1].any((0, 2)).sum()))
        changes = _changes(resampler.crossed(sums))
        error = changes.std(ddof=1) * np.sqrt(count / (count - 1))
    else:
        by_group = sums.sum(2)
        changes = _changes(whole[..., None] - by_group[..., by_group[:, 1].any(0)])
        count = len(changes)
        error = np.sqrt((count - 1) * changes.var()) if count > 1 else np.nan
    value, margin = values[1] - values[0], t_quantile(max(1, count - 1)) * error
    return Difference(float(values[0]), float(values[1]), float(value - margin), float(value + margin))


def _changes(sums: np.ndarray) -> np.ndarray:
    """Takes (models, terms, draws), and leaves out the draws in which either model has only missing cells."""
    kept = sums[..., (sums[:, 1] > 0).all(0)]
    ratios = kept[:, 0] / kept[:, 1]
    return ratios[1] - ratios[0]


def share_differences(first: LeftOutShares, second: LeftOutShares) -> list[Difference]:
    """Returns a difference for each of `SHARES`, from a jackknife that leaves the same cells out of both models.

    As for one model's shares, the interval spans both the difference and the jackknife's correction of it.
    """
    value = second.whole - first.whole
    bias, margin_squared = np.zeros((2, len(value)))
    for one, other, fewest in zip(first.sides, second.sides, (FAMILIES_TO_HOLD_OUT, 2)):
        cells = one.cells + other.cells
        changes = (other.shares - one.shares - value)[cells > 0]
        if len(changes) < fewest:
            continue
        weights = cells[cells > 0] / cells.sum()
        bias += (1 - weights) @ changes
        freedom = max(1, 1 / np.square(weights).sum() - 1)
        margin_squared += t_quantile(freedom) ** 2 * (len(changes) - 1) * changes.var(0)
    margin = np.sqrt(margin_squared)
    low, high = np.minimum(value, value - bias) - margin, np.maximum(value, value - bias) + margin
    return [Difference(*map(float, figures)) for figures in zip(first.whole, second.whole, low, high)]
