"""Paired differences of skill: their verdicts, and what it would take to settle those that are inconclusive."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from ctxq_assets.analysis.fitted import NEW_QUERIES, Fitted, Rows
from ctxq_assets.stats import Estimate, decomposability
from ctxq_assets.stats.influence import deciding_family
from ctxq_assets.stats.power import Needs, Projection, groups_needed
from ctxq_assets.stats.verdicts import (
    INCONCLUSIVE,
    NEGLIGIBLE,
    WITHHELD,
    direction,
    reason_to_withhold,
    under_power_floor,
)
from ctxq_assets.study.rounds import Term
from ctxq_resources.errors import CtxqError

STAND_INS = {"arm_qry_i": "arm_qry_ii", "arm_concat_i": "arm_concat_ii"}


@dataclass(frozen=True)
class Contrast:
    """A signed sum of arms' skills, of one round and of its ancestors."""

    name: str
    terms: Sequence[Term]
    round: str
    rounds: Mapping[str, Fitted]

    @property
    def own(self) -> Fitted:
        return self.rounds[self.round]

    @property
    def formula(self) -> str:
        signed = [f"{'-' if term.sign < 0 else '+'} {self._label(term)}" for term in self.terms]
        return " ".join(signed).removeprefix("+ ")

    def cells(self, layer: int, regime: str) -> tuple[np.ndarray, np.ndarray]:
        """Returns the gain and the total of each cell. The contrast is the ratio of their sums."""
        errors = [term.sign * self.rounds[term.round].errors(layer, regime)[0][term.arm] for term in self.terms]
        return -np.sum(errors, 0), self.own.errors(layer, regime)[1]

    def reason_to_withhold(self, layer: int, regime: str) -> str | None:
        skills, p_values = {}, {}
        for term in self.terms:
            fits = self.rounds[term.round]
            skills[self._label(term)] = fits.skills[regime][layer][term.arm]
            if regime in fits.draws:  # a pinned ancestor from 0.1.0 has a null in the headline regime only
                p_values[self._label(term)] = fits.p_value(regime, layer, term.arm)
        return reason_to_withhold(skills, p_values, self.own.best_whole_prompt(regime))

    def fraction_closed(self, layer: int, change: float) -> float | None:
        """For this round's figure less an earlier round's, returns how much of the earlier gap went.

        That gap is the earlier figure itself or, for a single arm, its distance from its ceiling. A fraction of a gap
        that may not be there has no meaning, and neither has one outside 0 to 1.
        """
        now = {(term.sign, term.arm) for term in self.terms if term.round == self.round}
        earlier = [replace(term, sign=-term.sign) for term in self.terms if term.round != self.round]
        if not earlier or now != {(term.sign, term.arm) for term in earlier}:
            return None
        gain, total = replace(self, terms=earlier).cells(layer, self.own.regime)
        goal: float | None = 0
        if len(earlier) == 1:
            sign, ceiling = earlier[0].sign, self.own.ceiling(layer, earlier[0].arm)
            gain, goal = gain + sign * total, None if ceiling is None else sign * ceiling
        before = self.own.estimate(gain, total)
        if goal is None or abs(goal - before.value) < max(NEGLIGIBLE, 2 * before.error):
            return None
        fraction = change / (goal - before.value)
        return fraction if 0 <= fraction <= 1 else None

    def _label(self, term: Term) -> str:
        return term.arm if term.round == self.round else f"{term.round}/{term.arm}"


def possible_contrasts(
    round_: str, rounds: Mapping[str, Fitted], declared: Mapping[str, list[Term]]
) -> tuple[list[Contrast], list[str]]:
    """Returns the contrasts whose arms were all fitted, and a note for each of the others."""
    for name, terms in declared.items():
        for term in terms:
            if rounds[term.round].footing != rounds[round_].footing:
                raise CtxqError(f"`{name}` is refused: `{term.round}` has other targets, folds, rank or layers")
    possible, notes = with_stand_ins(declared, {name: fits.arms for name, fits in rounds.items()})
    return [Contrast(name, terms, round_, rounds) for name, terms in possible.items()], notes


def with_stand_ins(
    declared: Mapping[str, list[Term]], arms: Mapping[str, Collection[str]]
) -> tuple[dict[str, list[Term]], list[str]]:
    """Keeps the contrasts whose arms are among `arms`, which are by round, and gives a note for each of the others.

    Where a template has no presentation (i), the same contrast with (ii) is given under a name of its own.
    """

    def absent(terms: list[Term]) -> list[str]:
        return [term.arm for term in terms if term.arm not in arms[term.round]]

    possible, notes = {}, []
    for name, terms in declared.items():
        if not absent(terms):
            possible[name] = terms
            continue
        notes.append(f"The contrast `{name}` is left out with its arm `{absent(terms)[0]}`.")
        twin = [replace(term, arm=STAND_INS.get(term.arm, term.arm)) for term in terms]
        if not absent(twin):
            possible[f"{name}_ii"] = twin
    return possible, notes


def contrast_tables(contrasts: Sequence[Contrast], half_width: float) -> dict[str, Rows]:
    """`half_width` is that of the interval which an inconclusive contrast should reach."""
    overall, by_family, new_queries = Rows(), Rows(), Rows()
    for contrast in contrasts:
        own = contrast.own
        for layer in own.layers:
            where = {"name": contrast.name, "layer": layer}
            named = where | {"formula": contrast.formula, "headline": layer == own.headline}
            gain, total = contrast.cells(layer, own.regime)
            overall.append(named | _in_the_headline_regime(contrast, layer, gain, total, half_width))
            by_family += [where | {"family": family, "value": value} for family, value in own.by_family(gain, total)]
            if NEW_QUERIES in own.regimes:
                new_queries.append(named | _on_new_queries(contrast, layer, half_width))
    return {"contrasts": overall, "family_contrasts": by_family, "unseen_query_contrasts": new_queries}


def _in_the_headline_regime(
    contrast: Contrast, layer: int, gain: np.ndarray, total: np.ndarray, half_width: float
) -> dict[str, Any]:
    own = contrast.own
    estimate, reason = own.estimate(gain, total), contrast.reason_to_withhold(layer, own.regime)
    row = asdict(estimate) | _verdict(estimate.low, estimate.high, reason)
    row["registered_verdict"] = direction(estimate.registered_low, estimate.registered_high)
    if under_power_floor(own.best_whole_prompt(own.regime)) or not own.holds_out_families:
        row["registered_verdict"] = WITHHELD
    row["fraction_closed"] = None if reason else contrast.fraction_closed(layer, estimate.value)
    if row["verdict"] == INCONCLUSIVE:
        row |= _needs_row(own, _needs(own, gain, total, estimate, half_width), half_width)
    if layer == own.headline and (found := deciding_family(own.resampler, gain, total, estimate)):
        row |= {"deciding_family": found.family, "value_without": found.value_without}
    return row


def _on_new_queries(contrast: Contrast, layer: int, half_width: float) -> dict[str, Any]:
    own = contrast.own
    interval = own.resampler.over_queries(*contrast.cells(layer, NEW_QUERIES))
    row = asdict(interval) | _verdict(interval.low, interval.high, contrast.reason_to_withhold(layer, NEW_QUERIES))
    if row["verdict"] == INCONCLUSIVE:
        groups = groups_needed(own.groups, interval.high - interval.value, half_width)
        row |= {"half_width": half_width, "queries_needed": _as_queries(own, groups)}
    return row


def _verdict(low: float, high: float, reason: str | None) -> dict[str, Any]:
    return {"verdict": WITHHELD if reason else direction(low, high), "reason": reason}


def _needs(fits: Fitted, gain: np.ndarray, total: np.ndarray, estimate: Estimate, wanted: float) -> Needs:
    present = estimate.high - estimate.value
    if fits.groups < 2:  # there is no variation among queries to project from
        return Needs("queries", None, None)
    if not fits.holds_out_families:
        return Needs("queries", None, groups_needed(fits.groups, present, wanted))
    return Projection.of(fits.resampler.by_pair(gain), fits.resampler.by_pair(total), present).needs(wanted)


def _needs_row(fits: Fitted, needs: Needs, half_width: float) -> dict[str, Any]:
    return {
        "limited_by": needs.limited_by,
        "half_width": half_width,
        "families_needed": needs.families,
        "queries_needed": _as_queries(fits, needs.groups),
    }


def _as_queries(fits: Fitted, groups: int | None) -> int | None:
    """Returns how many queries make so many groups, if groups stay as large as they are."""
    return None if groups is None else math.ceil(groups * int(fits.valid.any(0).sum()) / fits.groups)


def decomposability_table(fits: Fitted) -> Rows:
    form = "i" if "arm_qry_i" in fits.arms else "ii"
    arms = ["arm_ctx", f"arm_qry_{form}", f"arm_concat_{form}", "arm_full"]
    rows = Rows()
    if not fits.holds_out_families or not set(arms) <= fits.arms.keys():
        return rows
    for layer in fits.layers:
        residuals, total = fits.errors(layer)
        ctx, qry, concat, full = (fits.resampler.by_family(residuals[arm]) for arm in arms)
        result = decomposability(ctx, qry, concat, full, fits.resampler.by_family(total), fits.bootstrap, fits.seed)
        rows.append({"layer": layer, "presentation": form, **asdict(result)})
    return rows
