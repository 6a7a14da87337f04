"""The ridge gate: on this machine, the fast solver must equal explicit refits on a small problem."""

import numpy as np

from ctxq_assets.readout.arms import LADDER, LEAVE_OUT_PENALTIES
from ctxq_assets.readout.evaluation import evaluate
from ctxq_resources.gates import Gate, require

TOLERANCE = 1e-4
FAMILIES, FOLDS, WIDTH = np.arange(6) // 2, np.arange(6) % 2, 3


def ridge_gate() -> Gate:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((6, 6, WIDTH))
    y = x @ rng.standard_normal((WIDTH, WIDTH)) + rng.standard_normal(x.shape)
    orders = np.stack([rng.permutation(36) for _ in range(2)])
    fast = evaluate(
        y,
        {"x": x},
        {"arm": ["x"]},
        families=FAMILIES,
        query_folds=FOLDS,
        rank=WIDTH,
        selection="press",
        permutations=orders,
    )
    slow = [_explicit(x.reshape(36, -1), y.reshape(36, -1)[order]) for order in (np.arange(36), *orders)]
    error = float(np.abs(np.subtract([fast.skill["arm"], *fast.null["arm"]], slow)).max())
    faults = [] if error < TOLERANCE else [f"the solver's skill is {error:.1e} away from explicit refits"]
    return require("ridge", faults, f"the solver's skill is within {error:.0e} of explicit refits")


def _explicit(x: np.ndarray, y: np.ndarray) -> float:
    """At full rank PCA only rotates, so a ridge on the standardised features is the same model."""

    def weights(rows: np.ndarray, targets: np.ndarray, penalty: float) -> np.ndarray:
        return np.linalg.solve(rows.T @ rows + penalty * np.eye(WIDTH), rows.T @ targets)

    def left_out_error(rows: np.ndarray, targets: np.ndarray, penalty: float) -> float:
        refits = (weights(np.delete(rows, i, 0), np.delete(targets, i, 0), penalty) for i in range(len(rows)))
        return sum(np.square(target - row @ refit).sum() for row, target, refit in zip(rows, targets, refits))

    residual = total = 0.0
    for family, fold in np.ndindex(3, 2):
        train, test = (
            np.outer(family != FAMILIES, fold != FOLDS).ravel(),
            np.outer(family == FAMILIES, fold == FOLDS).ravel(),
        )
        rows, targets = (x - x[train].mean(0)) / x[train].std(0), y - y[train].mean(0)
        errors = {p: left_out_error(rows[train], targets[train], p) for p in LADDER[:LEAVE_OUT_PENALTIES]}
        fitted = weights(rows[train], targets[train], min(errors, key=errors.__getitem__))
        residual += np.square(targets[test] - rows[test] @ fitted).sum()
        total += np.square(targets[test]).sum()
    return 1 - residual / total
