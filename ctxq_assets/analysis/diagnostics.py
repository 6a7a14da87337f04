"""How the fits came about: each fold's penalty, the skill at fixed penalties, and the other selection rules."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from ctxq_assets.analysis.fitted import Fits, Rows
from ctxq_assets.stats import skill


@dataclass(frozen=True)
class TestedFold:
    labels: dict[str, Any]  # its columns in a table
    cells: np.ndarray  # 1 at its test cells: (contexts, queries)


def diagnostic_tables(fits: Fits) -> dict[str, Rows]:
    penalties, ladder = Rows(), Rows()
    selection = _rule_name(str(fits.spec.selection))
    folds = {regime: _folds(fits, fits.headline, regime) for regime in fits.regimes}
    for regime, layer in product(fits.regimes, fits.layers):
        residuals, total = fits.errors(layer, regime)
        chosen, mixtures, errors = (fits.array(layer, f"{regime}/{name}") for name in ("penalty", "mixture", "ladder"))
        ladder_steps = fits.array(layer, "penalties")
        skills = _skills_by_fold(np.stack(list(residuals.values())), total, folds[regime])
        for row, arm in enumerate(residuals):
            where = {"regime": regime, "arm": arm, "layer": layer}
            by_fold = zip(folds[regime], chosen[row].tolist(), mixtures[row].tolist(), skills[row])
            for fold, penalty, (first, second), own_skill in by_fold:
                found = {
                    "selection": selection,
                    "penalty": penalty,
                    "first_weight": first,
                    "second_weight": second,
                    "skill": own_skill,
                }
                penalties.append(where | fold.labels | found)
            steps = zip(ladder_steps, 1 - errors[row] / total.sum())
            ladder += [where | {"penalty": penalty, "skill": value} for penalty, value in steps if not np.isnan(value)]
    return {"penalties": penalties, "ladder": ladder} | _selection_rules(fits)


def _skills_by_fold(residuals: np.ndarray, total: np.ndarray, folds: list[TestedFold]) -> list[list[float]]:
    """Takes each arm's errors, (arms, contexts, queries), and returns its skill on each fold."""
    cells = np.stack([fold.cells.ravel() for fold in folds], 1)
    return (1 - residuals.reshape(len(residuals), -1) @ cells / (total.ravel() @ cells)).tolist()


def _rule_name(rule: str) -> str:
    return f"fixed {float(rule):g}" if rule[0].isdigit() else rule


def _folds(fits: Fits, layer: int, regime: str) -> list[TestedFold]:
    """Reads the stored labels of a regime's folds, where -1 stands for an axis that is not held out."""
    families, query_folds, folds = np.array(fits.grid.families), np.array(fits.grid.folds), []
    for family_fold, query_fold in fits.array(layer, f"{regime}/folds").tolist():
        labels: dict[str, Any] = {"family_fold": None, "family": None, "query_fold": None}
        contexts, queries = np.ones(len(families), bool), np.ones(len(query_folds), bool)
        if family_fold >= 0:
            contexts = fits.family_folds == family_fold
            names = set(families[contexts].tolist())
            labels |= {"family_fold": family_fold, "family": names.pop() if len(names) == 1 else None}
        if query_fold >= 0 and not fits.spec.train_on:
            queries, labels["query_fold"] = query_folds == query_fold, query_fold
        folds.append(TestedFold(labels, np.outer(contexts, queries).astype(float)))
    return folds


def _selection_rules(fits: Fits) -> dict[str, Rows]:
    layer, stored = fits.headline, fits.store.tensors(fits.manifest.files["rules"])
    total, folds = fits.errors(layer)[1], _folds(fits, layer, fits.regime)
    arms = [arm for arm, spec in fits.arms.items() if not spec.blend]
    pooled, by_fold = Rows(), Rows()
    for rule in sorted({name.partition("/")[0] for name in stored}):
        for arm, residual, chosen in zip(arms, stored[f"{rule}/ss_res"], stored[f"{rule}/penalty"]):
            where = {"arm": arm, "layer": layer, "selection": _rule_name(rule)}
            pooled.append(where | {"skill": skill(residual, total)})
            by_fold += [
                where | fold.labels | {"penalty": penalty, "skill": own_skill}
                for fold, penalty, own_skill in zip(folds, chosen, _skills_by_fold(residual[None], total, folds)[0])
            ]
    return {"selection_rules": pooled, "selection_folds": by_fold}
