"""Skill by arm, layer and regime, against its intervals, its ceiling and its nulls."""

from dataclasses import asdict
from itertools import product
from typing import Any

import numpy as np

from ctxq_assets.analysis.fitted import Fitted, Rows
from ctxq_assets.stats import ambient_skill, p_value

BAND = (95, 97.5, 99)


def skill_tables(fits: Fitted) -> dict[str, Rows]:
    maxima = {arm: np.max([by_arm[arm] for by_arm in fits.draws.values()], 0) for arm in fits.arms}
    skills, families = Rows(), Rows()
    for regime, layer in product(fits.regimes, fits.layers):
        residuals, total = fits.errors(layer, regime)
        ambient = fits.array(layer, f"{regime}/ambient_tot")
        for arm, residual in residuals.items():
            estimate = asdict(fits.resampler.estimate(total - residual, total))
            value, ceiling = estimate.pop("value"), fits.ceiling(layer, arm)
            where: dict[str, Any] = {"regime": regime, "arm": arm, "layer": layer}
            row = (
                where
                | estimate
                | {
                    "skill": value,
                    "ambient_skill": ambient_skill(residual, total, ambient),
                    "ceiling": ceiling,
                    "above_ceiling": ceiling is not None and value - ceiling > 2 * estimate["error"],
                    "headline": layer == fits.headline and regime == fits.regime,
                }
            )
            if regime == fits.regime:
                low, high = np.percentile(fits.draws[layer][arm], (2.5, 97.5))
                row |= {
                    "p_value": fits.p_value(layer, arm),
                    "p_sweep": p_value(value, maxima[arm]),
                    "null_low": low,
                    "null_high": high,
                }
            skills.append(row)
            families += [where | {"family": name, "skill": x} for name, x in fits.by_family(total - residual, total)]
    bands = [
        {"regime": fits.regime, "arm": arm, "percentile": level, "skill": float(np.percentile(draws, level))}
        for arm, draws in maxima.items()
        for level in BAND
    ]
    return {"skill": skills, "family_skill": families, "null_bands": bands}
