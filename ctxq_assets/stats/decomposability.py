"""How much of the full prompt's gain over the best single part the stitched pair recovers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ctxq_assets.stats.bootstrap import PERCENTILES, family_sums, resampled_counts

SMALLEST_GUARD = 0.02


@dataclass(frozen=True)
class Decomposability:
    defined: bool
    value: float | None
    low: float | None
    high: float | None
    denominator: float
    se_denominator: float
    guard: float


def decomposability(
    ctx: ArrayLike,
    qry: ArrayLike,
    concat: ArrayLike,
    full: ArrayLike,
    ss_tot: ArrayLike,
    draws: int = 2000,
    seed: int = 42,
) -> Decomposability:
    """(concat - best) / (full - best), from each arm's residual sums by family. Each draw picks its own best."""
    sums = np.stack(family_sums(ctx, qry, concat, full, ss_tot))
    counts = np.vstack([np.ones(sums.shape[1]), resampled_counts(sums.shape[1], draws, seed)])
    pooled = sums @ counts.T
    skills = 1 - pooled[:4] / pooled[4]
    top, bottom = skills[2:] - skills[:2].max(0)
    error = float(np.nanstd(bottom[1:], ddof=1))
    guard = max(SMALLEST_GUARD, 2 * error)
    if not bottom[0] > guard:
        return Decomposability(False, None, None, None, float(bottom[0]), error, guard)
    low, high = np.nanpercentile(top[1:] / bottom[1:], PERCENTILES).tolist()
    return Decomposability(True, float(top[0] / bottom[0]), low, high, float(bottom[0]), error, guard)
