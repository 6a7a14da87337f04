"""The screen of `nested` draws changes no draw, whether or not the rough errors are any good."""

import numpy as np
import pytest

from benchmarks.grid import synthetic_grid
from ctxq_assets.readout import Blend, draws, evaluate, fold, scores, screen

ARMS = {"full": ["full"], "stitched": ["ctx", "qry_iii"], "blend": Blend(["ctx"], ["qry_i"])}


@pytest.fixture
def nulls(monkeypatch):
    """Returns every draw's skill, and how many draws the screen settled."""
    monkeypatch.setitem(scores.FOLD_VALUES, "cpu", 1)
    monkeypatch.setattr(draws, "ROUGH_OUTPUTS", 5)
    real = fold.FoldSolver.errors

    def run(grid, screened):
        settled = []

        def errors(solver, batch, own_screen):
            found = real(solver, batch, own_screen)
            settled.append(int(found.settled.sum()) if own_screen else 0)
            return found

        monkeypatch.setattr(fold.FoldSolver, "errors", errors)
        monkeypatch.setattr(fold, "MOST_UNSETTLED", 1 if screened else -1)
        labels = {"families": grid.families, "query_folds": grid.query_folds % 3}
        result = evaluate(grid.targets, grid.features, ARMS, **labels, rank=6, permutations=300, device="cpu")
        return np.stack(list(result.null.values())), sum(settled)

    return run


@pytest.mark.parametrize("interaction", [0, 5])
def test_screened_draws_equal_those_solved_in_full(nulls, interaction):
    grid, rng = synthetic_grid((4, 3, 3, 2), 24, 12), np.random.default_rng(0)
    for values in (grid.targets, grid.features["full"]):
        values += interaction * rng.standard_normal((12, 1, 12)) * rng.standard_normal((1, 24, 12))
    grid.targets[[0, 5], [3, 7]] = np.nan
    (screened, settled), (full, none) = nulls(grid, True), nulls(grid, False)
    np.testing.assert_allclose(screened, full, atol=1e-5)
    assert none == 0 and settled < 12 * 300
    assert interaction or settled > 100


def test_with_no_lead_the_rough_choices_would_show(nulls, monkeypatch):
    monkeypatch.setattr(screen, "LEAD", 0)
    grid = synthetic_grid((4, 3, 3, 2), 24, 12)
    assert np.abs(nulls(grid, True)[0] - nulls(grid, False)[0]).max() > 1e-3
