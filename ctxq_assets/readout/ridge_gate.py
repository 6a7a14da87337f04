"""The ridge gate: on this machine, the fast solver must equal explicit refits, and the iterative PCA a plain one.

The references use NumPy alone, and make their own folds, bases and choices of penalty.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from ctxq_assets.readout.evaluation import evaluate
from ctxq_assets.readout.parallel import default_device
from ctxq_assets.readout.pca import EXACT_UP_TO, iterated_components
from ctxq_resources.gates import Gate, require

TOLERANCE = 1e-4
PCA_TOLERANCE = 1e-2  # the iteration stops short of rounding error by design
SIDE, WIDTH, RANK = 6, 5, 3
FAMILIES, FOLDS = np.arange(SIDE) // 2, np.arange(SIDE) % 3
FAMILY, FOLD = np.repeat(FAMILIES, SIDE), np.tile(FOLDS, SIDE)  # by cell


def ridge_gate() -> Gate:
    errors = {rule: _solver_error(rule) for rule in ("press", "nested")}
    faults = [
        f"under `{rule}`, the solver's skill is {error:.1e} away from explicit refits"
        for rule, error in errors.items()
        if not error < TOLERANCE
    ]
    pca_error = _pca_error()
    if not pca_error < PCA_TOLERANCE:
        faults.append(f"the iterative PCA is {pca_error:.1e} away from a full eigendecomposition")
    passed = (
        f"under `press` and `nested`, the solver's skill is within {max(errors.values()):.0e} of explicit refits; "
        f"the iterative PCA is within {pca_error:.0e} of a full eigendecomposition"
    )
    return require("ridge", faults, passed)


def _solver_error(rule: str) -> float:
    """Returns the largest difference in skill, over the observed fit and two permuted draws."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((SIDE, SIDE, WIDTH)) @ rng.standard_normal((WIDTH, WIDTH))
    y = x @ rng.standard_normal((WIDTH, WIDTH)) + 4 * rng.standard_normal(x.shape)
    orders = np.stack([rng.permutation(SIDE**2) for _ in range(2)])
    fast = evaluate(
        y,
        {"x": x},
        {"arm": ["x"]},
        families=FAMILIES,
        query_folds=FOLDS,
        rank=RANK,
        selection=rule,
        permutations=orders,
        bootstrap=2,
    )
    slow = _explicit_skills(x.reshape(-1, WIDTH), y.reshape(-1, WIDTH), [np.arange(SIDE**2), *orders], rule)
    return float(np.abs(np.array([fast.skill["arm"], *fast.null["arm"]]) - slow).max())


def _explicit_skills(x: np.ndarray, y: np.ndarray, orders: list[np.ndarray], rule: str) -> np.ndarray:
    residual, total = np.zeros((2, len(orders)))
    for family, fold in np.ndindex(3, 3):
        train, test = (family != FAMILY) & (fold != FOLD), (family == FAMILY) & (fold == FOLD)
        rows, reduced = _components(x, train, standardise=True), _components(y, train, standardise=False)
        for draw, order in enumerate(orders):
            targets = reduced[order] - reduced[order][train].mean(0)
            if rule == "press":
                penalty = _best(partial(_left_out_errors, rows[train], targets[train]), largest_power=3)
            else:
                penalty = _best(partial(_inner_errors, x, targets, train), largest_power=6)
            residual[draw] += _errors(rows, targets, train, test, penalty)[0]
            total[draw] += np.square(targets[test]).sum()
    return 1 - residual / total


def _components(rows: np.ndarray, train: np.ndarray, standardise: bool) -> np.ndarray:
    rows = rows - rows[train].mean(0)
    if standardise:
        rows = rows / rows[train].std(0)
    return rows @ np.linalg.svd(rows[train], full_matrices=False)[2][:RANK].T


def _best(errors: Callable[[np.ndarray], np.ndarray], largest_power: int) -> np.ndarray:
    penalties = 10.0 ** np.arange(largest_power, -3, -1)
    return penalties[[errors(penalties).argmin()]]


def _errors(
    rows: np.ndarray, targets: np.ndarray, train: np.ndarray, test: np.ndarray, penalties: np.ndarray
) -> np.ndarray:
    """Returns the test error of a ridge with no intercept, at each penalty."""
    grams = rows[train].T @ rows[train] + penalties[:, None, None] * np.eye(RANK)
    weights = np.linalg.solve(grams, (rows[train].T @ targets[train])[None])
    return np.square(targets[test] - rows[test] @ weights).sum((1, 2))


def _left_out_errors(rows: np.ndarray, targets: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    return np.sum([_errors(rows, targets, ~one, one, penalties) for one in np.eye(len(rows), dtype=bool)], 0)


def _inner_errors(x: np.ndarray, targets: np.ndarray, train: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    errors = np.zeros(len(penalties))
    for family, fold in zip(np.unique(FAMILY[train]), np.unique(FOLD[train])):
        inner, test = train & (family != FAMILY) & (fold != FOLD), (family == FAMILY) & (fold == FOLD)
        rows = _components(x, inner, standardise=True)
        errors += _errors(rows, targets - targets[inner].mean(0), inner, test, penalties)
    return errors


def _pca_error() -> float:
    """Returns how far the axes of a matrix that is just large enough to iterate on are from being its top ones."""
    size, rank = EXACT_UP_TO + 8, 8
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((size, size)) * np.arange(1, size + 1) ** -0.3
    scale = rng.uniform(0.5, 1, size)
    scatter = (rows * scale).T @ (rows * scale)
    spectrum = np.linalg.eigvalsh(scatter)[::-1][:rank]
    on_device = torch.from_numpy(rows).to(default_device())
    found = iterated_components(on_device.chunk(2), on_device.new_tensor(scale), rank, on_device[:32])
    axes = found.axes.cpu().numpy()
    whitened = axes / np.sqrt(spectrum)
    return float(np.abs(np.array([whitened.T @ scatter @ whitened, axes.T @ axes]) - np.eye(rank)).max())
