"""How the fits came about: penalties, selection rules, and what the targets are made of."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from ctxq_assets.analysis.fitted import Fits, Rows
from ctxq_assets.stats import skill

SPACES, SHARES = ("pca", "ambient"), ("context", "query", "interaction")


def tables(fits: Fits) -> dict[str, Rows]:
    penalties, ladder, shares, shifts = Rows(), Rows(), Rows(), Rows()
    selection = _rule_name(str(fits.spec.selection))
    for regime, layer in product(fits.regimes, fits.layers):
        residuals, total = fits.errors(layer, regime)
        chosen, mixtures, errors = (fits.array(layer, f"{regime}/{name}") for name in ("penalty", "mixture", "ladder"))
        folds = list(_folds(fits, layer, regime))
        for row, (arm, residual) in enumerate(residuals.items()):
            where = {"regime": regime, "arm": arm, "layer": layer}
            for (fold, cells), penalty, (a, b) in zip(folds, chosen[row], mixtures[row]):
                found = {
                    "penalty": penalty,
                    "first_weight": a,
                    "second_weight": b,
                    "skill": skill(residual[cells], total[cells]),
                }
                penalties.append(where | fold | found | {"selection": selection})
            steps = zip(fits.array(layer, "penalties"), 1 - errors[row] / total.sum())
            ladder += [where | {"penalty": penalty, "skill": value} for penalty, value in steps if not np.isnan(value)]
    for layer in fits.layers:
        shares += [
            {"layer": layer, "space": s, **dict(zip(SHARES, v))} for s, v in zip(SPACES, fits.array(layer, "shares"))
        ]
        moved = zip(fits.grid.contexts, fits.grid.families, fits.array(layer, "shifts"))
        shifts += [
            {"layer": layer, "context_id": c, "family": f, "shift": shift}
            for c, f, shift in moved
            if not np.isnan(shift)
        ]
    return {
        "penalties": penalties,
        "ladder": ladder,
        "variance_shares": shares,
        "target_shifts": shifts,
    } | _selection_rules(fits)


def _rule_name(rule: str) -> str:
    return f"fixed {float(rule):g}" if rule[0].isdigit() else rule


def _folds(fits: Fits, layer: int, regime: str) -> Iterator[tuple[dict[str, Any], Any]]:
    """Yields each fold's labels, and the index of its test cells."""
    families, folds = np.array(fits.grid.families), np.array(fits.grid.folds)
    for family, fold in fits.array(layer, f"{regime}/folds").tolist():
        name = None if family < 0 else str(np.unique(families)[family])
        number = None if fold < 0 or regime == "transfer" else fold
        cells = np.ix_((families == name) | (name is None), (folds == number) | (number is None))
        yield {"family": name, "query_fold": number}, cells


def _selection_rules(fits: Fits) -> dict[str, Rows]:
    layer, stored = fits.headline, fits.store.tensors(fits.manifest.files["rules"])
    total, folds = fits.errors(layer)[1], list(_folds(fits, layer, fits.regime))
    arms = [arm for arm, spec in fits.arms.items() if not spec.blend]
    pooled, by_fold = Rows(), Rows()
    for rule in sorted({name.partition("/")[0] for name in stored}):
        for arm, residual, chosen in zip(arms, stored[f"{rule}/ss_res"], stored[f"{rule}/penalty"]):
            where = {"arm": arm, "layer": layer, "selection": _rule_name(rule)}
            pooled.append(where | {"skill": skill(residual, total)})
            by_fold += [
                where | fold | {"penalty": penalty, "skill": skill(residual[cells], total[cells])}
                for (fold, cells), penalty in zip(folds, chosen)
            ]
    return {"selection_rules": pooled, "selection_folds": by_fold}
