"""Intervals for a ratio of sums: the study's family bootstrap, and a two-way interval for few clusters."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from ctxq_assets.stats.student import t_quantile
from ctxq_resources.errors import InputError

PERCENTILES = (2.5, 97.5)


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float  # two-way, corrected for few families
    high: float
    registered_low: float  # the family bootstrap
    registered_high: float
    crossed_low: float  # percentiles of the cross-classified bootstrap
    crossed_high: float
    error: float  # the corrected standard error


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float
    error: float


@lru_cache(maxsize=8)
def resampled_counts(size: int, draws: int, seed: int, axis: int = 0) -> np.ndarray:
    """Returns how often each cluster is drawn: (draws, size). The same seed pairs every arm and round."""
    counts = np.random.default_rng([seed, axis]).multinomial(size, np.full(size, 1 / size), draws).astype(float)
    counts.flags.writeable = False  # every caller gets this very array
    return counts


def middle_range(draws: np.ndarray) -> tuple[float, float]:
    """Returns `np.percentile(draws, PERCENTILES)`, several times faster: a study needs thousands of these."""
    places = np.array(PERCENTILES) / 100 * (len(draws) - 1)
    low, high = np.interp(places, np.arange(len(draws)), np.sort(draws)).tolist()
    return low, high


def family_sums(*columns: ArrayLike) -> list[np.ndarray]:
    arrays = [np.asarray(column, dtype=float) for column in columns]
    if arrays[0].ndim != 1 or len({array.shape for array in arrays}) > 1:
        raise InputError(f"each argument needs one sum a family; the shapes are {[a.shape for a in arrays]}")
    return arrays


def _family_interval(gain: np.ndarray, total: np.ndarray, draws: int, seed: int) -> tuple[float, float, float]:
    counts = resampled_counts(len(total), draws, seed)
    low, high = np.percentile(counts @ gain / (counts @ total), PERCENTILES)
    return float(gain.sum() / total.sum()), float(low), float(high)


def skill_interval(
    ss_res: ArrayLike, ss_tot: ArrayLike, draws: int = 2000, seed: int = 42
) -> tuple[float, float, float]:
    """Returns skill and its family-bootstrap interval, from one sum a family."""
    residual, total = family_sums(ss_res, ss_tot)
    return _family_interval(total - residual, total, draws, seed)


def gap_interval(
    ss_res_a: ArrayLike, ss_res_b: ArrayLike, ss_tot: ArrayLike, draws: int = 2000, seed: int = 42
) -> tuple[float, float, float]:
    """Returns skill(a) - skill(b) and its paired family-bootstrap interval, from one sum a family."""
    a, b, total = family_sums(ss_res_a, ss_res_b, ss_tot)
    return _family_interval(b - a, total, draws, seed)


class Resampler:
    """Resamples families, and groups of queries, of a (contexts, queries) grid.

    Each estimate is of Σgain / Σtotal, from both by cell. For a skill, gain is ss_tot - ss_res. For the gap
    skill(a) - skill(b), it is ss_res(b) - ss_res(a).
    """

    def __init__(self, families: ArrayLike, query_groups: ArrayLike, draws: int = 2000, seed: int = 42) -> None:
        self.draws, self.seed = draws, seed
        self.families, self.family = np.unique(np.asarray(families), return_inverse=True)
        self.groups, self.group = np.unique(np.asarray(query_groups), return_inverse=True)
        self._family_counts = resampled_counts(len(self.families), draws, seed)
        self._group_counts = resampled_counts(len(self.groups), draws, seed, axis=1)

    def by_family(self, cells: np.ndarray) -> np.ndarray:
        return np.bincount(self.family, cells.sum(1))

    def by_pair(self, cells: np.ndarray) -> np.ndarray:
        """Returns the sums of each family on each group of queries: (families, groups)."""
        pair = self.family[:, None] * len(self.groups) + self.group
        return np.bincount(pair.ravel(), cells.ravel()).reshape(len(self.families), len(self.groups))

    def crossed(self, sums: np.ndarray) -> np.ndarray:
        """Takes sums by pair, (..., families, groups), and returns their total in each draw of both: (..., draws)."""
        return np.einsum("...fd,df->...d", sums @ self._group_counts.T, self._family_counts)

    def estimate(self, gain: np.ndarray, total: np.ndarray) -> Estimate:
        """Returns the ratio, with intervals that allow for other families and other queries."""
        sums = np.stack([self.by_pair(gain), self.by_pair(total)])
        registered = _ratios(sums.sum(2) @ self._family_counts.T)
        crossed = _ratios(self.crossed(sums))
        families = max(2, int(sums[1].any(1).sum()))
        value = float(gain.sum() / total.sum())
        error = float(crossed.std(ddof=1) * np.sqrt(families / (families - 1)))
        margin = float(t_quantile(families - 1)) * error
        registered_low, registered_high = middle_range(registered)
        crossed_low, crossed_high = middle_range(crossed)
        return Estimate(
            value, value - margin, value + margin, registered_low, registered_high, crossed_low, crossed_high, error
        )

    def over_queries(self, gain: np.ndarray, total: np.ndarray) -> Interval:
        """Returns the ratio, with an interval that allows for other queries under these very contexts."""
        gains, totals = (np.bincount(self.group, cells.sum(0)) for cells in (gain, total))
        value = float(gains.sum() / totals.sum())
        gains, totals = gains[totals > 0], totals[totals > 0]
        if len(totals) < 2:
            return Interval(value, np.nan, np.nan, np.nan)
        jackknife = (gains.sum() - gains) / (totals.sum() - totals)
        error = float(np.sqrt((len(totals) - 1) * jackknife.var()))
        margin = float(t_quantile(len(totals) - 1)) * error
        return Interval(value, value - margin, value + margin, error)


def _ratios(sums: np.ndarray) -> np.ndarray:
    """Divides the first row by the second, and leaves out draws that took only missing cells."""
    gain, total = sums
    return gain[total > 0] / total[total > 0]
