"""Whether one family decides a pooled result."""

from dataclasses import dataclass

import numpy as np

from ctxq_assets.stats.bootstrap import Estimate, Resampler
from ctxq_assets.stats.design import FAMILIES_TO_HOLD_OUT
from ctxq_assets.stats.verdicts import NEGLIGIBLE, direction

DOMINANT = 2  # times as far as leaving out any other family moves the result
MOVED_SHARE = 0.05


@dataclass(frozen=True)
class Deciding:
    family: str
    value_without: float


def deciding_family(resampler: Resampler, gain: np.ndarray, total: np.ndarray, estimate: Estimate) -> Deciding | None:
    """Returns the family that stands out from the rest, if the result has another sign or verdict without it.

    Nothing is refitted: the family's test cells are only left out of the sums.
    """
    gains, totals = resampler.by_family(gain), resampler.by_family(total)
    if np.count_nonzero(totals) < FAMILIES_TO_HOLD_OUT:
        return None
    without = (gains.sum() - gains) / (totals.sum() - totals)
    first = _standing_out(np.abs(without - estimate.value), NEGLIGIBLE)
    if first is None:
        return None
    found = Deciding(str(resampler.families[first]), float(without[first]))
    if found.value_without * estimate.value < 0:
        return found
    others = resampler.family != first
    rest = Resampler(resampler.family[others], resampler.group, resampler.draws, resampler.seed)
    then = rest.estimate(gain[others], total[others])
    return found if direction(then.low, then.high) != direction(estimate.low, estimate.high) else None


def family_behind_shares(shares: np.ndarray, without_family: np.ndarray) -> int | None:
    """Returns the index of the family that stands out by how far the shares move without it, if one does."""
    return _standing_out(np.nan_to_num(np.abs(without_family - shares).max(1)), MOVED_SHARE)


def _standing_out(moved: np.ndarray, least: float) -> int | None:
    first = int(moved.argmax())
    return first if moved[first] >= max(least, DOMINANT * np.delete(moved, first).max(initial=0)) else None
