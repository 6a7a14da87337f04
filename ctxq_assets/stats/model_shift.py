"""How far a compared model's targets lie from the first model's, and how much of that its new text explains."""

from dataclasses import dataclass

import numpy as np

from ctxq_assets.stats.noise import sampling_noise
from ctxq_assets.stats.shares import SHARES, whole_shares

PARTS = ("total", "weights", "text")
NO_SHIFT = 1e-3  # a shift this small is rounding, and has no pattern worth describing


@dataclass(frozen=True)
class Shift:
    """Vectors by sampled answer: (samples, contexts, queries, hidden), which are NaN where one is missing."""

    samples: np.ndarray

    @property
    def vectors(self) -> np.ndarray:
        """Returns each cell's mean over its samples: (contexts, queries, hidden)."""
        if len(self.samples) == 1:
            return self.samples[0]
        counts = (~np.isnan(self.samples[..., :1])).sum(0)
        return np.nansum(self.samples, 0) / np.where(counts > 0, counts, np.nan).astype(np.float32)

    @property
    def lengths(self) -> np.ndarray:
        return np.linalg.norm(self.vectors, axis=2).astype(float)

    def shares(self) -> dict[str, float]:
        """Divides the squared length of one answer's shift into a constant, which all cells share, and `SHARES`."""
        vectors, noise = self.vectors, sampling_noise(self.samples)
        rows = vectors[~np.isnan(vectors[..., 0])]
        squares = np.nanmean(np.einsum("scqh,scqh->scq", self.samples, self.samples), dtype=float)
        constant = min(1.0, float(np.square(rows.mean(0, dtype=float)).sum() / squares))
        varying = dict(zip(SHARES, ((1 - constant) * whole_shares(vectors, noise)).tolist()))
        if noise is None:
            del varying["noise"]
        return {"constant": constant} | varying


def split_shift(first: np.ndarray, second: np.ndarray, borrowed: np.ndarray) -> dict[str, Shift]:
    """Returns each of `PARTS`, from targets by sample. In every cell that has all three, the last two sum to the first.

    Args:
        first: the first model's targets for its own answers.
        second: the compared model's targets for its own answers.
        borrowed: the first model's targets for the compared model's answers.
    """
    total = second - first
    missing = np.isnan(total[..., :1])
    unsplit = missing | (np.isnan(borrowed[..., :1]) & ~missing).any(0)
    weights, text = (np.where(unsplit, np.nan, vectors) for vectors in (second - borrowed, borrowed - first))
    return {"total": Shift(total), "weights": Shift(weights), "text": Shift(text)}


def query_distance(targets: np.ndarray, default: int | None) -> float:
    """Returns the RMS distance between two queries' targets under the default context, or failing that, under any."""
    answered = [row[~np.isnan(row[:, 0])] for row in targets]
    variances = np.array([rows.var(0, ddof=1, dtype=float).sum() if len(rows) > 1 else np.nan for rows in answered])
    if default is not None and variances[default] > 0:
        return float(np.sqrt(2 * variances[default]))
    return float(np.sqrt(2 * np.nanmean(variances)))
