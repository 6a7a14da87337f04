"""How wide an interval would be with more families or more queries, from how a result varies across those it has."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ctxq_assets.stats.student import t_quantile

GROWTH = 1.04 ** np.arange(177)  # the sizes that are tried, up to a thousand times the present one


@dataclass(frozen=True)
class Spread:
    """The variances of a ratio of sums from one family to the next, one group of queries, and one pair of the two."""

    family: float
    query: float
    pair: float

    @classmethod
    def of(cls, gain: np.ndarray, total: np.ndarray) -> Spread:
        """Estimates them by a two-way analysis of variance. Both arguments are sums, (families, groups)."""
        families, groups = total.shape
        influence = (gain - total * gain.sum() / total.sum()) / total.mean()
        by_family, by_group = influence.mean(1), influence.mean(0)
        rest = influence - by_family[:, None] - by_group
        pair = float(np.square(rest).sum() / ((families - 1) * (groups - 1)))
        return cls(
            family=max(0.0, float(by_family.var(ddof=1)) - pair / groups),
            query=max(0.0, float(by_group.var(ddof=1)) - pair / families),
            pair=pair,
        )

    def half_width(self, families: ArrayLike, groups: ArrayLike) -> np.ndarray:
        """Returns the half-width that the two-way interval would be expected to have. Arguments broadcast."""
        f, g = np.asarray(families, dtype=float), np.asarray(groups, dtype=float)
        # The three terms of the variance of a bootstrap that resamples rows and columns alike.
        rows = (f - 1) / f**2 * (self.family + self.pair / g)
        columns = (g - 1) / g**2 * (self.query + self.pair / f)
        cells = (self.family * (1 - 1 / f) + self.query * (1 - 1 / g) + self.pair * (1 - 1 / (f * g))) / (f * g)
        variance = (1 - 1 / g) * rows + (1 - 1 / f) * columns + cells
        return t_quantile(f - 1) * np.sqrt(variance * f / (f - 1))


@dataclass(frozen=True)
class Needs:
    """What it would take to reach a half-width. Sizes are None if a thousand times as many would not do."""

    limited_by: str  # "families" or "queries": whichever it helps more to double
    families: int | None
    groups: int | None


@dataclass(frozen=True)
class Projection:
    """A two-way interval as it is, and as it would be in a larger study."""

    spread: Spread
    families: int
    groups: int
    present: float  # its half-width

    @classmethod
    def of(cls, gain: np.ndarray, total: np.ndarray, half_width: float) -> Projection:
        """Both arrays are sums, (families, groups). Those with no valid cell do not count."""
        kept = np.ix_(total.any(1), total.any(0))
        families, groups = total[kept].shape
        return cls(Spread.of(gain[kept], total[kept]), families, groups, half_width)

    def half_width(self, families: ArrayLike, groups: ArrayLike) -> np.ndarray:
        expected = self.spread.half_width(self.families, self.groups)
        return self.spread.half_width(families, groups) * (self.present / expected if expected else 0)

    def needs(self, wanted: float) -> Needs:
        """Returns the design with the fewest cells that has this half-width, and no fewer of either than now."""
        doubled = self.half_width(2 * self.families, self.groups), self.half_width(self.families, 2 * self.groups)
        limited_by = "families" if doubled[0] <= doubled[1] else "queries"
        families, groups = _larger(self.families), _larger(self.groups)
        cells = np.where(self.half_width(families[:, None], groups) <= wanted, np.outer(families, groups), np.inf)
        if np.isinf(cells).all():
            return Needs(limited_by, None, None)
        row, column = np.unravel_index(cells.argmin(), cells.shape)
        return Needs(limited_by, int(families[row]), int(groups[column]))


def groups_needed(groups: int, half_width: float, wanted: float) -> int | None:
    """Returns how many groups of queries would narrow an interval over queries alone to `wanted`."""
    if groups < 2:
        return None
    sizes = _larger(groups)
    projected = half_width * t_quantile(sizes - 1) / t_quantile(groups - 1) * np.sqrt(groups / sizes)
    enough = sizes[projected <= wanted]
    return int(enough[0]) if len(enough) else None


def _larger(size: int) -> np.ndarray:
    return np.unique(np.round(size * GROWTH))
