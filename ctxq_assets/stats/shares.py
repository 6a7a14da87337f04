"""Whose variance the targets' is, in sample: the context's, the query's, their interaction's, or sampling noise."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ctxq_assets.stats.design import FAMILIES_TO_HOLD_OUT
from ctxq_assets.stats.noise import Noise
from ctxq_assets.stats.student import t_quantile

SHARES = ("context", "query", "interaction", "noise")


@dataclass(frozen=True)
class Shares:
    """The first three arrays follow `SHARES`. They are shares of one answer's variance, and `value` sums to 1."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    readable: np.ndarray  # the context's, the query's and the interaction's, of the variance of the mean targets
    without_family: np.ndarray  # `value` without each family, in sorted order: (families, 4). NaN if it is not known

    @property
    def noise_ceiling(self) -> float:
        """The most skill that any read-out of the prompt could have."""
        return float(self.readable.sum())


@dataclass(frozen=True)
class LeftOutSide:
    """The shares without each family in turn, or without each group of queries."""

    shares: np.ndarray  # (labels, shares)
    cells: np.ndarray  # how many valid cells each label has


@dataclass(frozen=True)
class LeftOutShares:
    whole: np.ndarray
    sides: list[LeftOutSide]  # the families', then the groups'


def whole_shares(targets: np.ndarray, noise: Noise | None) -> np.ndarray:
    """Returns the shares of one answer's variance, in the order of `SHARES`."""
    return _Grid.of(targets, noise).without(np.array([], dtype=int)).shares


def left_out_shares(
    targets: np.ndarray, families: ArrayLike, query_groups: ArrayLike, noise: Noise | None
) -> LeftOutShares:
    """Returns what a jackknife needs. Every label has a row, so that two grids with the same labels are paired."""
    grid, sides = _Grid.of(targets, noise), []
    whole = grid.without(np.array([], dtype=int)).shares
    for side, labels in ((grid, np.asarray(families)), (grid.transposed(), np.asarray(query_groups))):
        blocks = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        cells = np.array([side.valid[block].sum() for block in blocks])
        shares = [side.without(block).shares if count < cells.sum() else whole for block, count in zip(blocks, cells)]
        sides.append(LeftOutSide(np.stack(shares), cells))
    return LeftOutShares(whole, sides)


def variance_shares(targets: np.ndarray) -> dict[str, float]:
    """Returns the shares of the context means, the query means and the remainder. A missing cell is NaN."""
    squares = _Grid.of(targets, None).without(np.array([], dtype=int))
    return dict(zip(SHARES, squares.readable.tolist()))


def estimate_shares(
    targets: np.ndarray, families: ArrayLike, query_groups: ArrayLike, noise: Noise | None = None
) -> Shares:
    """Returns the shares with 95% intervals, from a jackknife over families and another over groups of queries.

    A small grid's shares are biased: a mean over few queries holds some of the interaction, for one. Each interval
    therefore spans both the share and the jackknife's correction of it, with the margin on either side. With fewer
    than three families, the intervals hold for these contexts only.
    """
    grid = _Grid.of(targets, noise)
    whole = grid.without(np.array([], dtype=int))
    angle = _angle(whole.shares)
    bias, margin_squared = np.zeros((2, len(SHARES)))
    by_family = grid.jackknife(np.asarray(families), fewest=FAMILIES_TO_HOLD_OUT)
    by_group = grid.transposed().jackknife(np.asarray(query_groups), fewest=2)
    for shares, weights in (by_family, by_group):
        changes, weights = _angle(shares[weights > 0]) - angle, weights[weights > 0]
        if not len(weights):
            continue
        bias += (1 - weights) @ changes
        # Blocks of unequal size are worth fewer of equal size.
        freedom = max(1, 1 / np.square(weights).sum() - 1)
        margin_squared += t_quantile(freedom) ** 2 * (len(weights) - 1) * changes.var(0)
    margin = np.sqrt(margin_squared)
    low, high = np.minimum(angle, angle - bias) - margin, np.maximum(angle, angle - bias) + margin
    return Shares(whole.shares, _share(low), _share(high), whole.readable, without_family=by_family[0])


def _angle(share: np.ndarray) -> np.ndarray:
    """Returns the arcsine of the root. On that scale, a share's error depends little on its size."""
    return np.arcsin(np.sqrt(share))


def _share(angle: np.ndarray) -> np.ndarray:
    return np.square(np.sin(angle.clip(0, np.pi / 2)))


@dataclass(frozen=True)
class _Squares:
    """Sums of squares. What sampling noise adds to each of the three effects has been taken out."""

    effects: np.ndarray  # the context's, the query's and the interaction's
    noise: float  # of single answers
    total: float  # of the mean targets, with their noise

    @property
    def shares(self) -> np.ndarray:
        # An effect that is absent comes out a little to either side of zero.
        parts = np.append(self.effects, self.noise).clip(0)
        return parts / parts.sum() if parts.any() else parts

    @property
    def readable(self) -> np.ndarray:
        return self.effects / self.total if self.total else np.zeros_like(self.effects)


@dataclass(frozen=True)
class _Grid:
    """Centred targets with their margins, so that leaving out some rows costs only those rows."""

    targets: np.ndarray  # (rows, columns, hidden), as given
    mean: np.ndarray
    valid: np.ndarray
    squares: np.ndarray  # each cell's squared length
    row_sums: np.ndarray  # (rows, hidden)
    column_sums: np.ndarray  # (columns, hidden)
    row_squares: np.ndarray  # of each row's sum
    column_squares: np.ndarray
    noise: Noise
    rows_are_contexts: bool = True

    @classmethod
    def of(cls, targets: np.ndarray, noise: Noise | None) -> _Grid:
        valid = ~np.isnan(targets[..., 0])
        mean = np.sum([row[keep].sum(0, dtype=float) for row, keep in zip(targets, valid)], 0) / valid.sum()
        squares = np.zeros(valid.shape)
        row_sums, column_sums = (np.zeros((count, targets.shape[2])) for count in valid.shape)
        for row, keep in enumerate(valid):  # one at a time, to keep float64 copies small
            centred = targets[row] - mean
            centred[~keep] = 0
            squares[row], row_sums[row] = _squared(centred), centred.sum(0)
            column_sums += centred
        noise = noise or Noise(np.zeros(valid.shape), np.zeros(valid.shape))
        return cls(
            targets, mean, valid, squares, row_sums, column_sums, _squared(row_sums), _squared(column_sums), noise
        )

    def transposed(self) -> _Grid:
        return _Grid(
            targets=self.targets.swapaxes(0, 1),
            mean=self.mean,
            valid=self.valid.T,
            squares=self.squares.T,
            row_sums=self.column_sums,
            column_sums=self.row_sums,
            row_squares=self.column_squares,
            column_squares=self.row_squares,
            noise=Noise(self.noise.of_one_answer.T, self.noise.of_the_target.T),
            rows_are_contexts=not self.rows_are_contexts,
        )

    def jackknife(self, labels: np.ndarray, fewest: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the shares without each label's rows, and each label's share of the cells.

        A label with no valid cell has NaN and 0. So have all of them, if fewer than `fewest` remain.
        """
        block = np.unique(labels, return_inverse=True)[1]
        weights = np.bincount(block, self.valid.sum(1)) / self.valid.sum()
        if np.count_nonzero(weights) < fewest:
            weights[:] = 0
        shares = np.full((len(weights), len(SHARES)), np.nan)
        for one in np.flatnonzero(weights):
            shares[one] = self.without(np.flatnonzero(block == one)).shares
        return shares, weights

    def without(self, rows: np.ndarray) -> _Squares:
        column_sums = self.column_sums.copy()
        for row in rows:
            column_sums -= np.where(self.valid[row, :, None], self.targets[row] - self.mean, 0)
        kept = np.ones(len(self.valid))
        kept[rows] = 0
        noise, by_row, by_column = self.noise.of_the_target, self.valid.sum(1), kept @ self.valid
        count = by_column.sum()

        # Noise adds its variance to the squared length of any sum, so it is taken from each of them.
        uncorrected_grand = _squared(column_sums.sum(0)) / count
        grand = uncorrected_grand - (kept @ noise).sum() / count
        row_effect = kept @ ((self.row_squares - noise.sum(1)) / by_row.clip(1)) - grand
        column_effect = ((_squared(column_sums) - kept @ noise) / by_column.clip(1)).sum() - grand
        all_effects = (kept @ self.squares).sum() - (kept @ noise).sum() - grand
        main = [row_effect, column_effect] if self.rows_are_contexts else [column_effect, row_effect]
        return _Squares(
            effects=np.array([*main, all_effects - row_effect - column_effect]),
            noise=(kept @ self.noise.of_one_answer).sum() * (1 - 1 / count),
            total=(kept @ self.squares).sum() - uncorrected_grand,
        )


def _squared(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("...h,...h->...", vectors, vectors)
