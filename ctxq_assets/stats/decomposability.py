"""How much of the full prompt's gain over the best single part the stitched pair recovers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ctxq_assets.stats.bootstrap import PERCENTILES, family_sums, resampled_counts
from ctxq_assets.stats.verdicts import COLLAPSED, NEGLIGIBLE


@dataclass(frozen=True)
class Decomposability:
    defined: bool
    value: float | None
    low: float | None
    high: float | None
    denominator: float
    se_denominator: float
    guard: float
    reason: str | None  # why it is undefined


def decomposability(
    ctx: ArrayLike,
    qry: ArrayLike,
    concat: ArrayLike,
    full: ArrayLike,
    ss_tot: ArrayLike,
    draws: int = 2000,
    seed: int = 42,
) -> Decomposability:
    """Returns (concat - best) / (full - best), from residual sums by family. Each draw picks its own best part."""
    sums = np.stack(family_sums(ctx, qry, concat, full, ss_tot))
    counts = np.vstack([np.ones(sums.shape[1]), resampled_counts(sums.shape[1], draws, seed)])
    pooled = sums @ counts.T
    pooled = pooled[:, pooled[4] > 0]  # a draw can take only families that have no valid cell
    skills = 1 - pooled[:4] / pooled[4]
    top, bottom = skills[2:] - skills[:2].max(0)
    error = float(np.nanstd(bottom[1:], ddof=1))
    guard = max(NEGLIGIBLE, 2 * error)
    reason = None
    if not bottom[0] > guard:
        reason = f"the full prompt's gain over the best single part, {bottom[0]:+.3f}, is not above {guard:.3f}"
    elif (lowest := skills[:, 0].min()) < COLLAPSED:
        reason = f"one of its read-outs collapsed (skill {lowest:.2f})"
    if reason:
        return Decomposability(False, None, None, None, float(bottom[0]), error, guard, reason)
    low, high = np.nanpercentile(top[1:] / bottom[1:], PERCENTILES).tolist()
    return Decomposability(True, float(top[0] / bottom[0]), low, high, float(bottom[0]), error, guard, None)
