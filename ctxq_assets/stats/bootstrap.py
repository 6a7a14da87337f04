"""Intervals for a ratio of sums: the study's family bootstrap, and a two-way interval for few clusters."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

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


def resampled_counts(size: int, draws: int, seed: int, axis: int = 0) -> np.ndarray:
    """How often each cluster is drawn: (draws, size). The same seed pairs every arm and round."""
    return np.random.default_rng([seed, axis]).multinomial(size, np.full(size, 1 / size), draws).astype(float)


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
    """Skill and its family-bootstrap interval, from one sum a family."""
    residual, total = family_sums(ss_res, ss_tot)
    return _family_interval(total - residual, total, draws, seed)


def gap_interval(
    ss_res_a: ArrayLike, ss_res_b: ArrayLike, ss_tot: ArrayLike, draws: int = 2000, seed: int = 42
) -> tuple[float, float, float]:
    """skill(a) - skill(b) and its paired family-bootstrap interval, from one sum a family."""
    a, b, total = family_sums(ss_res_a, ss_res_b, ss_tot)
    return _family_interval(b - a, total, draws, seed)


class Resampler:
    """Resamples families, and groups of queries, of a (contexts, queries) grid."""

    def __init__(self, families: ArrayLike, query_groups: ArrayLike, draws: int = 2000, seed: int = 42) -> None:
        self.families, family = np.unique(np.asarray(families), return_inverse=True)
        groups, self._group = np.unique(np.asarray(query_groups), return_inverse=True)
        self.membership = (family == np.arange(len(self.families))[:, None]).astype(float)
        self._family_counts = resampled_counts(len(self.families), draws, seed)
        self._query_counts = resampled_counts(len(groups), draws, seed, axis=1)[:, self._group]

    def by_family(self, cells: np.ndarray) -> np.ndarray:
        return self.membership @ cells.sum(1)

    def estimate(self, gain: np.ndarray, total: np.ndarray) -> Estimate:
        """Σgain / Σtotal. For a skill, gain is ss_tot - ss_res; for a gap, ss_res(b) - ss_res(a)."""
        from scipy.special import stdtrit  # here, so that a read-out alone needs only torch and NumPy

        sums = self.membership @ np.stack([gain, total])
        one_way = sums.sum(2) @ self._family_counts.T
        two_way = ((self._query_counts @ sums.transpose(0, 2, 1)) * self._family_counts).sum(2)
        registered, crossed = (top[bottom > 0] / bottom[bottom > 0] for top, bottom in (one_way, two_way))
        families = max(2, int((sums[1].sum(1) > 0).sum()))
        value = float(gain.sum() / total.sum())
        error = float(crossed.std(ddof=1) * np.sqrt(families / (families - 1)))
        margin = float(stdtrit(families - 1, 0.975)) * error
        bounds = [float(b) for draws in (registered, crossed) for b in np.percentile(draws, PERCENTILES)]
        return Estimate(value, value - margin, value + margin, bounds[0], bounds[1], bounds[2], bounds[3], error)
