"""Paired differences between two models in one trait."""

from collections.abc import Iterator, Sequence

import numpy as np

from ctxq_assets.analysis.fitted import NEW_QUERIES
from ctxq_assets.analysis.model_contrasts import Pairing, Row, withheld_unless_readable
from ctxq_assets.analysis.traits import TraitFit
from ctxq_assets.tasks.trait_values import mean_of_present


def mean_rows(pairing: Pairing, samples: Sequence[np.ndarray]) -> Iterator[Row]:
    """Compares the mean over the grid, and then under each context. Each model has (samples, contexts, queries)."""
    values = [mean_of_present(one) for one in samples]
    means = [(np.nan_to_num(one), 1.0 * ~np.isnan(one)) for one in values]
    scale = max(float(np.abs(sums).max()) for sums, _ in means)
    yield {"kind": "trait_mean"} | pairing.ratios(means, over_families=True, scale=scale)
    for context in pairing.contexts:
        alone = pairing.only(context).ratios(means, over_families=False, scale=scale)
        yield {"kind": "trait_context", "name": context} | alone


def skill_rows(pairing: Pairing, fits: Sequence[TraitFit]) -> Iterator[Row]:
    """Compares how well each arm that both models have foretells the trait."""
    first, second = fits
    for regime in (regime for regime in first.regimes if regime in second.regimes):
        for arm in (arm for arm in first.arms if arm in second.arms):
            totals = [fit.of(regime, "ss_tot") for fit in fits]
            skills = [(total - fit.of(regime, "ss_res", arm), total) for fit, total in zip(fits, totals)]
            row = pairing.ratios(skills, over_families=regime != NEW_QUERIES)
            where = {"kind": "trait_skill", "name": arm, "regime": regime, "headline": regime == first.regimes[0]}
            yield where | withheld_unless_readable(
                row, [fit.skill(regime, arm) for fit in fits], [fit.p_value(regime, arm) for fit in fits]
            )
