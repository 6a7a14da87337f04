"""Paired differences between two models' shares, skills and contrasts, and how much of the first's map holds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ctxq_assets.analysis.contrasts import Contrast
from ctxq_assets.analysis.fitted import NEW_QUERIES, Fitted
from ctxq_assets.stats import Resampler
from ctxq_assets.stats.design import FAMILIES_TO_HOLD_OUT
from ctxq_assets.stats.model_shift import Shift
from ctxq_assets.stats.noise import sampling_noise
from ctxq_assets.stats.paired import Difference, Ratio, ratio_difference, share_differences
from ctxq_assets.stats.shares import SHARES, left_out_shares
from ctxq_assets.stats.verdicts import INCONCLUSIVE, WITHHELD, direction, reason_to_withhold
from ctxq_assets.tasks.grid import PromptGrid

ROUNDING = 1e-4  # two runs of the same weights can differ by so much, and with an interval narrower still
Row = dict[str, Any]


@dataclass(frozen=True)
class Pairing:
    """The contexts that both models' chat templates can express. Both grids have the same queries."""

    contexts: list[str]
    rows: list[list[int]]  # for each model, where those contexts are in its grid
    families: list[str]
    groups: list[str]
    resampler: Resampler

    @classmethod
    def of(cls, first: PromptGrid, second: PromptGrid, bootstrap: int, seed: int) -> Pairing:
        contexts = [context for context in first.contexts if context in second.contexts]
        rows = [[grid.contexts.index(context) for context in contexts] for grid in (first, second)]
        families = [first.families[row] for row in rows[0]]
        return cls(contexts, rows, families, first.groups, Resampler(families, first.groups, bootstrap, seed))

    def only(self, context: str) -> Pairing:
        """Returns the pairing of one context, whose intervals are over queries and need no draws."""
        place = self.contexts.index(context)
        family, rows = [self.families[place]], [[own[place]] for own in self.rows]
        return Pairing([context], rows, family, self.groups, Resampler(family, self.groups, draws=1))

    def ratios(self, ratios: Sequence[Ratio], over_families: bool, scale: float = 1) -> Row:
        """Compares a ratio of each model, which is given on that model's own grid."""
        first, second = ((gain[rows], total[rows]) for (gain, total), rows in zip(ratios, self.rows))
        if not (first[1].any() and second[1].any()):
            return {"verdict": WITHHELD, "reason": "one of the models has no answer in the cells that they share"}
        over_families &= len(self.resampler.families) >= FAMILIES_TO_HOLD_OUT
        return judged(ratio_difference(self.resampler, first, second, over_families), scale)

    def shares(self, samples: Sequence[np.ndarray]) -> Iterator[Row]:
        """Compares the shares of each model's values, which are (samples, contexts, queries, width)."""
        sides, sampled = [], True
        for values, rows in zip(samples, self.rows):
            shared = values[:, rows]
            if not _varies(shared):
                return
            noise = sampling_noise(shared)
            sides.append(left_out_shares(Shift(shared).vectors, self.families, self.groups, noise))
            sampled &= noise is not None
        for name, difference in zip(SHARES, share_differences(*sides)):
            if sampled or name != "noise":
                yield {"name": name} | judged(difference)


def _varies(samples: np.ndarray) -> bool:
    """Says whether there is any variance to have shares of."""
    present = ~np.isnan(samples[..., 0])
    return bool(present.any() and (np.nanmax(samples, (0, 1, 2)) > np.nanmin(samples, (0, 1, 2))).any())


def judged(difference: Difference, scale: float = 1) -> Row:
    """Returns a difference's columns, with its verdict. `scale` is the size of a large difference."""
    verdict = direction(difference.low, difference.high) if abs(difference.value) > ROUNDING * scale else INCONCLUSIVE
    columns = ("first", "second", "value", "low", "high")
    return {column: getattr(difference, column) for column in columns} | {"verdict": verdict}


def withheld(row: Row, reason: str | None) -> Row:
    return row | {"verdict": WITHHELD, "reason": reason} if reason else row


def withheld_unless_readable(row: Row, skills: Sequence[float], p_values: Sequence[float]) -> Row:
    """Withholds the verdict on two models' skills as it would be withheld on two arms' of one model."""
    names = "the first model's", "the compared model's"
    return withheld(row, reason_to_withhold(dict(zip(names, skills)), dict(zip(names, p_values)), None))


def skill_rows(pairing: Pairing, fits: Sequence[Fitted], layers: Sequence[int], regime: str) -> Iterator[Row]:
    """Compares each arm that both models have. `fits` and `layers` hold the first model's, then the second's."""
    errors = [one.errors(layer, regime) for one, layer in zip(fits, layers)]
    for arm in fits[0].arms:
        if arm in fits[1].arms:
            row = pairing.ratios([(total - by_arm[arm], total) for by_arm, total in errors], regime != NEW_QUERIES)
            skills = [one.skills[regime][layer][arm] for one, layer in zip(fits, layers)]
            p_values = [one.p_value(regime, layer, arm) for one, layer in zip(fits, layers)]
            yield {"kind": "skill", "name": arm} | withheld_unless_readable(row, skills, p_values)


def contrast_rows(
    pairing: Pairing, contrasts: Sequence[Sequence[Contrast]], layers: Sequence[int], regime: str
) -> Iterator[Row]:
    """Compares each contrast that both models have. It has no verdict where either model's own has none."""
    theirs = {contrast.name: contrast for contrast in contrasts[1]}
    for contrast in contrasts[0]:
        if contrast.name in theirs:
            pair = list(zip((contrast, theirs[contrast.name]), layers))
            row = pairing.ratios([one.cells(layer, regime) for one, layer in pair], regime != NEW_QUERIES)
            reasons = [one.reason_to_withhold(layer, regime) for one, layer in pair]
            yield {"kind": "contrast", "name": contrast.name} | withheld(row, reasons[0] or reasons[1])


def retention_rows(second: Fitted, regime: str, gains: Mapping[str, np.ndarray]) -> Iterator[Row]:
    """Sets the ambient skill of the first model's maps on the second model against that of the second's own.

    The ratio has an interval only where the second's own skill is surely above zero.
    """
    residuals, reduced_total = second.errors(second.headline, regime)
    ambient = second.array(second.headline, f"{regime}/ambient_tot")
    estimate = second.resampler.over_queries if regime == NEW_QUERIES else second.resampler.estimate
    for arm, carried in gains.items():
        tested = ~np.isnan(carried)
        carried, own, total = (np.where(tested, one, 0) for one in (carried, reduced_total - residuals[arm], ambient))
        if not own.sum():
            continue
        own_skill, retention = estimate(own, total), carried.sum() / own.sum()
        row = {"arm": arm, "skill": carried.sum() / total.sum(), "own_skill": own_skill.value, "retention": retention}
        if own_skill.low > 0:
            # The error of a ratio is that of its numerator less the ratio times its denominator.
            excess = estimate(carried - retention * own, total)
            row |= {"low": retention + excess.low / own_skill.value, "high": retention + excess.high / own_skill.value}
        yield row
