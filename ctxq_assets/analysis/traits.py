"""From a trait's values and held-out errors to the rows of its tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ctxq_assets.analysis.contrasts import with_stand_ins
from ctxq_assets.analysis.fitted import NEW_QUERIES, WHOLE_PROMPT_PARTS, Rows
from ctxq_assets.stats import Resampler, p_value, skill
from ctxq_assets.stats.noise import sampling_noise
from ctxq_assets.stats.shares import SHARES, estimate_shares
from ctxq_assets.stats.verdicts import WITHHELD, direction, reason_to_withhold
from ctxq_assets.study.rounds import Term
from ctxq_assets.study.schema import ArmSpec
from ctxq_assets.study.traits import AGAINST_TEXT, TEXT_ARM
from ctxq_assets.tasks.grid import PromptGrid
from ctxq_assets.tasks.trait_values import mean_of_present


@dataclass(frozen=True)
class TraitFit:
    """One round's stored read-outs of one trait."""

    arms: Sequence[str]
    arrays: Mapping[str, np.ndarray]

    @property
    def regimes(self) -> list[str]:
        """Lists those that could be fitted, the headline one first."""
        return sorted({name.partition("/")[0] for name in self.arrays}, key=lambda regime: regime == NEW_QUERIES)

    def of(self, regime: str, name: str, arm: str | None = None) -> np.ndarray:
        values = self.arrays[f"{regime}/{name}"]
        return values if arm is None else values[self.arms.index(arm)]

    def skill(self, regime: str, arm: str) -> float:
        return skill(self.of(regime, "ss_res", arm), self.of(regime, "ss_tot"))

    def p_value(self, regime: str, arm: str) -> float:
        return p_value(self.skill(regime, arm), self.of(regime, "null", arm))


def leading_arm(arms: Mapping[str, ArmSpec]) -> str:
    """Names the arm that knows most of the prompt. It is fixed by the round, and not chosen by its skill."""
    return max(arms, key=lambda name: (bool(WHOLE_PROMPT_PARTS & set(arms[name].parts)), len(arms[name].parts)))


def share_row(samples: np.ndarray, grid: PromptGrid) -> dict[str, float | None]:
    """`samples` is (samples, contexts, queries). With one sample a cell, the noise is unknown."""
    noise = sampling_noise(samples[..., None])
    shares = estimate_shares(mean_of_present(samples)[..., None], grid.families, grid.groups, noise)
    row: dict[str, float | None] = {}
    for name, value, low, high in zip(SHARES, shares.value, shares.low, shares.high):
        if noise or name != "noise":
            row |= {name: value, f"{name}_low": low, f"{name}_high": high}
    return row


def context_rows(values: np.ndarray, grid: PromptGrid, default: int | None, resampler: Resampler) -> Rows:
    """Gives each context's mean, and its rise over the default context on the same queries."""

    def mean(row: np.ndarray, name: str, bounds: str) -> dict[str, float]:
        if np.isnan(row).all():
            return {}
        found = resampler.over_queries(np.nan_to_num(row)[None], 1.0 * ~np.isnan(row)[None])
        return {name: found.value, f"{bounds}low": found.low, f"{bounds}high": found.high}

    rows = Rows()
    for context, family, row in zip(grid.contexts, grid.families, values):
        if found := mean(row, "mean", ""):
            rise = {} if default is None else mean(row - values[default], "rise", "rise_")
            rows.append({"context_id": context, "family": family} | found | rise)
    return rows


def skill_rows(
    fit: TraitFit, text: Mapping[str, np.ndarray], random: Mapping[str, np.ndarray], resampler: Resampler
) -> Iterator[dict[str, object]]:
    for regime in fit.regimes:
        total, where = fit.of(regime, "ss_tot"), {"regime": regime, "headline": regime == fit.regimes[0]}
        for arm, random_skill in zip(fit.arms, random[f"{regime}/skill"]):
            found = _interval(resampler, regime, total - fit.of(regime, "ss_res", arm), total, "skill")
            yield where | found | {"arm": arm, "p_value": fit.p_value(regime, arm), "random_skill": random_skill}
        yield where | _interval(resampler, regime, total - text[f"{regime}/ss_res"], total, "skill") | {"arm": TEXT_ARM}


def contrast_rows(
    fits: Mapping[str, TraitFit],
    own: str,
    declared: Mapping[str, list[Term]],
    leading: str,
    text: Mapping[str, np.ndarray],
    resampler: Resampler,
) -> Iterator[dict[str, object]]:
    """Gives the round's contrasts, and that of its leading arm against the text. `fits` are by round."""
    possible, _ = with_stand_ins(declared, {name: fit.arms for name, fit in fits.items()})
    for regime in fits[own].regimes:
        total, where = fits[own].of(regime, "ss_tot"), {"regime": regime, "headline": regime == fits[own].regimes[0]}
        for name, terms in possible.items():
            gain = -sum(term.sign * fits[term.round].of(regime, "ss_res", term.arm) for term in terms)
            labelled = {f"{term.round}/{term.arm}": term for term in terms}
            skills = {label: fits[term.round].skill(regime, term.arm) for label, term in labelled.items()}
            p_values = {label: fits[term.round].p_value(regime, term.arm) for label, term in labelled.items()}
            found = _interval(resampler, regime, np.asarray(gain), total, "value")
            yield where | {"name": name} | _with_verdict(found, reason_to_withhold(skills, p_values, None))
        gain = text[f"{regime}/ss_res"] - fits[own].of(regime, "ss_res", leading)
        yield where | {"name": AGAINST_TEXT} | _with_verdict(_interval(resampler, regime, gain, total, "value"), None)


def _interval(resampler: Resampler, regime: str, gain: np.ndarray, total: np.ndarray, name: str) -> dict[str, float]:
    found = resampler.over_queries(gain, total) if regime == NEW_QUERIES else resampler.estimate(gain, total)
    return {name: found.value, "low": found.low, "high": found.high}


def _with_verdict(found: dict[str, float], reason: str | None) -> dict[str, object]:
    return found | {"verdict": WITHHELD if reason else direction(found["low"], found["high"]), "reason": reason}
