"""Paired differences of skill, and their verdicts."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace

import numpy as np

from ctxq_assets.analysis.fitted import Fitted, Rows
from ctxq_assets.stats import decomposability
from ctxq_assets.stats.verdicts import WITHHELD, direction, reason_to_withhold, under_power_floor
from ctxq_assets.study.rounds import Term
from ctxq_resources.errors import CtxqError

STAND_INS = {"arm_qry_i": "arm_qry_ii", "arm_concat_i": "arm_concat_ii"}


def contrast_tables(
    name: str, rounds: Mapping[str, Fitted], declared: Mapping[str, list[Term]], layers: list[int]
) -> tuple[dict[str, Rows], list[str]]:
    """Returns the tables, and a note for each contrast that is left out."""
    own, notes = rounds[name], list[str]()
    overall, by_family = Rows(), Rows()
    for contrast, terms in _possible(rounds, declared, notes):
        for term in terms:
            if _footing(rounds[term.round]) != _footing(own):
                raise CtxqError(f"`{contrast}` is refused: `{term.round}` has other targets, folds, rank or layers")
        labels = [term.arm if term.round == name else f"{term.round}/{term.arm}" for term in terms]
        formula = " ".join(f"{'+-'[term.sign < 0]} {label}" for term, label in zip(terms, labels)).removeprefix("+ ")
        for layer in layers:
            total = own.errors(layer)[1]
            gain = -np.sum([term.sign * rounds[term.round].errors(layer)[0][term.arm] for term in terms], 0)
            estimate = own.resampler.estimate(gain, total)
            skills = {label: rounds[term.round].skills[layer][term.arm] for label, term in zip(labels, terms)}
            p_values = {label: rounds[term.round].p_value(layer, term.arm) for label, term in zip(labels, terms)}
            reason = reason_to_withhold(skills, p_values, own.best_whole_prompt)
            registered = direction(estimate.registered_low, estimate.registered_high)
            where = {"name": contrast, "layer": layer}
            verdicts = {
                "verdict": WITHHELD if reason else direction(estimate.low, estimate.high),
                "reason": reason,
                "registered_verdict": WITHHELD if under_power_floor(own.best_whole_prompt) else registered,
                "fraction_closed": _fraction_closed(name, rounds, terms, layer, estimate.value),
            }
            overall.append(
                where | asdict(estimate) | verdicts | {"formula": formula, "headline": layer == own.headline}
            )
            by_family += [where | {"family": family, "value": value} for family, value in own.by_family(gain, total)]
    return {"contrasts": overall, "family_contrasts": by_family}, notes


def _footing(fits: Fitted) -> tuple:
    targets = [revision for name, revision in fits.manifest.recipe.inputs.items() if name.startswith("target_packs/")]
    return sorted(targets), fits.spec.rank, fits.layers


def _possible(
    rounds: Mapping[str, Fitted], declared: Mapping[str, list[Term]], notes: list[str]
) -> Iterator[tuple[str, list[Term]]]:
    """Where a template has no presentation (i), the same contrast with (ii) is given under a name of its own."""

    def absent(terms: list[Term]) -> list[str]:
        return [term.arm for term in terms if term.arm not in rounds[term.round].arms]

    for name, terms in declared.items():
        if not absent(terms):
            yield name, terms
            continue
        notes.append(f"The contrast `{name}` is left out with its arm `{absent(terms)[0]}`.")
        if not absent(twin := [replace(term, arm=STAND_INS.get(term.arm, term.arm)) for term in terms]):
            yield f"{name}_ii", twin


def _fraction_closed(
    name: str, rounds: Mapping[str, Fitted], terms: list[Term], layer: int, change: float
) -> float | None:
    """For a contrast that is this round's figure less an earlier round's: how much of the earlier gap went.

    The gap is the earlier figure itself, or for a single arm, its distance from its ceiling.
    """
    earlier = [term for term in terms if term.round != name]
    if not earlier or {(t.sign, t.arm) for t in terms if t.round == name} != {(-t.sign, t.arm) for t in earlier}:
        return None
    before = -sum(term.sign * rounds[term.round].skills[layer][term.arm] for term in earlier)
    goal = 0 if earlier[1:] else rounds[name].ceiling(layer, earlier[0].arm)
    return None if goal is None or abs(goal - before) < 0.02 else change / (goal - before)


def decomposability_table(fits: Fitted) -> Rows:
    form = "i" if "arm_qry_i" in fits.arms else "ii"
    arms = ["arm_ctx", f"arm_qry_{form}", f"arm_concat_{form}", "arm_full"]
    rows = Rows()
    for layer in fits.layers if set(arms) <= set(fits.arms) else []:
        residuals, total = fits.errors(layer)
        ctx, qry, concat, full = (fits.resampler.by_family(residuals[arm]) for arm in arms)
        result = decomposability(ctx, qry, concat, full, fits.resampler.by_family(total), fits.bootstrap, fits.seed)
        rows.append({"layer": layer, "presentation": form, **asdict(result)})
    return rows
