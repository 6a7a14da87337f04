"""`evaluate` on one layer of the study's shape, against the baseline and against other libraries."""

import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.fit_baseline import PENALTIES, components, fit_baseline, repeats, splits
from benchmarks.grid import ARMS, Grid, synthetic_grid
from benchmarks.measure import report, seconds
from ctxq_assets.readout import evaluate

DRAWS, TIMED_DRAWS = 1000, 16
Predict = Callable[[np.ndarray, np.ndarray, np.ndarray], object]  # from training x, its draws of y, and test x


def ours(grid: Grid, **settings: Any) -> tuple[float, np.ndarray]:
    """Returns the seconds, and every arm's skill in every draw."""
    labels, start = {"families": grid.families, "query_folds": grid.query_folds}, time.perf_counter()
    result = evaluate(grid.targets, grid.features, ARMS, **labels, permutations=DRAWS, **settings)
    return time.perf_counter() - start, np.stack(list(result.null.values()))


def with_scikit_learn(x: np.ndarray, draws: np.ndarray, test: np.ndarray) -> None:
    from sklearn.linear_model import RidgeCV

    for y in draws:
        RidgeCV(PENALTIES.ravel().numpy(), fit_intercept=False).fit(x, y).predict(test)


def with_himalaya(x: np.ndarray, draws: np.ndarray, test: np.ndarray) -> None:
    """All draws as one wide target, and one validation split: less work than an exact PRESS for each."""
    from himalaya.backend import set_backend
    from himalaya.ridge import RidgeCV

    set_backend("torch")
    folds = [(np.arange(len(x) // 5, len(x)), np.arange(len(x) // 5))]
    RidgeCV(PENALTIES.ravel().tolist(), cv=folds).fit(x, np.hstack(list(draws))).predict(test)


def library(grid: Grid, predict: Predict) -> float:
    """Each part is reduced once a fold. A few draws are timed, and scaled to all."""
    total, rng = 0.0, np.random.default_rng(0)
    for train, test in splits(grid, "both_unseen"):
        reduced: dict[str, torch.Tensor] = {}
        arrays = grid.features | {"target": grid.targets}
        total += seconds(
            lambda: reduced.update({p: components(v, train, p != "target").float() for p, v in arrays.items()})
        )
        draws = np.stack([rng.permutation(reduced["target"].numpy())[train.ravel()] for _ in range(TIMED_DRAWS)])
        for parts in ARMS.values():
            x = torch.cat([reduced[part] for part in parts], 1).numpy()
            total += seconds(partial(predict, x[train.ravel()], draws, x[test.ravel()])) * DRAWS / TIMED_DRAWS
    return total * repeats("both_unseen")


def main() -> None:
    grid = synthetic_grid()
    default, screened = ours(grid)
    print(f"evaluate, by default: {default:.1f} s", flush=True)
    press = ours(grid, selection="press", permute="cells")[0]  # the baseline's own method
    baseline = seconds(lambda: fit_baseline(grid, ARMS, DRAWS)) * repeats("both_unseen")
    report("evaluate, press", press, baseline)
    report("evaluate, by default", default, baseline)
    with patch("ctxq_assets.readout.scores.FEWEST_DRAWS", DRAWS + 1):
        unscreened, in_full = ours(grid)
    report("evaluate, by default but with no screen", unscreened, baseline)
    print(f"the screen changes no draw's skill by more than {np.abs(screened - in_full).max():.0e}", flush=True)
    for name, predict in {"sklearn": with_scikit_learn, "himalaya": with_himalaya}.items():
        if find_spec(name):
            predict(np.eye(10, dtype=np.float32), np.ones((1, 10, 2), np.float32), np.eye(10, dtype=np.float32))
            report("evaluate, press", press, library(grid, predict), name)


if __name__ == "__main__":
    main()
