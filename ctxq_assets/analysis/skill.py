"""Skill by arm, layer and regime, against its intervals, its ceiling and its nulls."""

from dataclasses import asdict
from itertools import product
from typing import Any

import numpy as np

from ctxq_assets.analysis.fitted import NEW_QUERIES, Fitted, Rows
from ctxq_assets.stats import ambient_skill, p_value
from ctxq_assets.stats.bootstrap import middle_range
from ctxq_assets.stats.influence import deciding_family

BAND = (95, 97.5, 99)


def skill_tables(fits: Fitted) -> dict[str, Rows]:
    skills, families = Rows(), Rows()
    for regime, layer in product(fits.regimes, fits.layers):
        residuals, total = fits.errors(layer, regime)
        ambient = fits.array(layer, f"{regime}/ambient_tot")
        for arm, residual in residuals.items():
            where = {"regime": regime, "arm": arm, "layer": layer}
            row = _skill_row(fits, regime, layer, arm, residual, total)
            skills.append(where | row | {"ambient_skill": ambient_skill(residual, total, ambient)})
            by_family = fits.by_family(total - residual, total)
            families += [where | {"family": family, "skill": value} for family, value in by_family]
    bands = [
        {"regime": fits.regime, "arm": arm, "percentile": level, "skill": float(np.percentile(draws, level))}
        for arm, draws in fits.best_layer_draws[fits.regime].items()
        for level in BAND
    ]
    return {"skill": skills, "family_skill": families, "null_bands": bands, "unseen_query_skill": _on_new_queries(fits)}


def _skill_row(
    fits: Fitted, regime: str, layer: int, arm: str, residual: np.ndarray, total: np.ndarray
) -> dict[str, Any]:
    estimate, ceiling = fits.estimate(total - residual, total), fits.ceiling(layer, arm)
    row = asdict(estimate)
    row["skill"] = row.pop("value")
    row["ceiling"] = ceiling
    row["above_ceiling"] = ceiling is not None and estimate.value - ceiling > 2 * estimate.error
    row["headline"] = layer == fits.headline and regime == fits.regime
    if regime == fits.regime:
        row |= _against_the_null(fits, regime, layer, arm, estimate.value)
    if row["headline"] and (found := deciding_family(fits.resampler, total - residual, total, estimate)):
        row |= {"deciding_family": found.family, "skill_without": found.value_without}
    return row


def _on_new_queries(fits: Fitted) -> Rows:
    rows = Rows()
    if NEW_QUERIES not in fits.regimes:
        return rows
    for layer in fits.layers:
        residuals, total = fits.errors(layer, NEW_QUERIES)
        for arm, residual in residuals.items():
            row = asdict(fits.resampler.over_queries(total - residual, total))
            row["skill"] = row.pop("value")
            if NEW_QUERIES in fits.draws:
                row |= _against_the_null(fits, NEW_QUERIES, layer, arm, row["skill"])
            rows.append({"arm": arm, "layer": layer, "headline": layer == fits.headline} | row)
    return rows


def _against_the_null(fits: Fitted, regime: str, layer: int, arm: str, skill: float) -> dict[str, float]:
    draws = fits.draws[regime][layer][arm]
    low, high = middle_range(draws)
    return {
        "p_value": p_value(skill, draws),
        "p_sweep": p_value(skill, fits.best_layer_draws[regime][arm]),
        "null_low": low,
        "null_high": high,
    }
