"""Intervals, verdicts and variance shares, from sums of squares."""

from ctxq_assets.stats.bootstrap import Estimate, Resampler, gap_interval, skill_interval
from ctxq_assets.stats.decomposability import Decomposability, decomposability
from ctxq_assets.stats.shares import variance_shares
from ctxq_assets.stats.significance import ambient_skill, p_value, skill

__all__ = [
    "Decomposability",
    "Estimate",
    "Resampler",
    "ambient_skill",
    "decomposability",
    "gap_interval",
    "p_value",
    "skill",
    "skill_interval",
    "variance_shares",
]
