import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.grid import synthetic_grid
from ctxq_assets.readout import Blend, evaluate
from ctxq_assets.readout.blend import Overlaps, free_weights
from ctxq_assets.readout.maps import fit_map
from ctxq_assets.readout.splits import Cells, Layout
from ctxq_resources.errors import InputError
from tests.support.oracle import Oracle

ARMS = {"ctx": ["ctx"], "qry": ["qry_i"], "both": ["ctx", "qry_i"], "cells": ["ctx", "qry_iii"], "full": ["full"]}


def small(seed=0, queries=12, hidden=14):
    return synthetic_grid((3, 2, 2, 2), queries, hidden, seed)


def run(grid, arms=ARMS, **options):
    options = {"rank": 5, "permutations": 0} | options
    return evaluate(grid.targets, grid.features, arms, families=grid.families, query_folds=grid.query_folds, **options)


def assert_equals_oracle(grid, selection, rank=5, draws=2, regime="both_unseen", arms=ARMS, blend=True):
    cells, rng = np.isfinite(grid.targets[..., 0]).sum(), np.random.default_rng(1)
    orders = np.array([rng.permutation(cells) for _ in range(draws)], int).reshape(draws, cells)
    blends = {"blend": (["ctx"], ["qry_i"])} if blend else {}
    ours = arms | {name: Blend(*pair) for name, pair in blends.items()}
    result = run(grid, ours, rank=rank, selection=selection, permutations=orders, regime=regime)
    oracle = Oracle(grid.targets, grid.features, grid.families, grid.query_folds, rank, selection, regime)
    for name, arm in (arms | blends).items():
        expected = [oracle.skill(arm, order) for order in (None, *orders)]
        assert [result.skill[name], *result.null[name]] == pytest.approx(expected, abs=1e-3, rel=1e-5), name
    return result, oracle


@pytest.mark.parametrize("selection", ["press", "query_groups", "nested", 3.0])
def test_skill_and_every_draw_equal_the_oracle_with_missing_cells(selection):
    grid = small()
    grid.targets[[0, 3, 3, 8], [1, 2, 7, 0]] = np.nan
    assert_equals_oracle(grid, selection, draws=1 if selection == "nested" else 3)


@pytest.mark.parametrize("regime", ["unseen_family", "unseen_query"])
@pytest.mark.parametrize("selection", ["press", "nested"])
def test_marginal_regimes_equal_the_oracle(regime, selection):
    assert_equals_oracle(small(2), selection, regime=regime, draws=1)


def test_fewer_training_queries_than_components_and_constant_dimensions():
    grid = small(3, queries=8, hidden=20)
    for values in grid.features.values():
        values[..., 0], values[..., 1] = 26_000, 0
    assert_equals_oracle(grid, "press", rank=16)


def test_draws_choose_their_own_penalties():
    grid = synthetic_grid((2, 1, 1), 8, 2, seed=4)
    _, oracle = assert_equals_oracle(grid, "press", rank=2, draws=12)
    assert len(set(oracle.chosen)) >= 4


def test_a_grid_large_enough_for_iterative_pca_equals_the_oracle():
    grid = synthetic_grid((10, 9, 9), 48, 520, seed=5)
    grid.query_folds[:] = np.arange(48) % 4
    assert_equals_oracle(grid, "press", rank=24, draws=0, arms={"full": ["full"]}, blend=False)


@pytest.mark.parametrize("selection", ["press", "nested"])
def test_transfer_equals_the_oracle(selection):
    grid = small(6, queries=16)
    train, test = (
        (grid.targets[:, part], {name: x if x.shape[1] == 1 else x[:, part] for name, x in grid.features.items()})
        for part in (slice(12), slice(12, None))
    )
    folds = np.arange(12) % 4
    result = evaluate(
        *test,
        ARMS,
        families=grid.families,
        query_folds=folds,
        train_on=train,
        rank=5,
        selection=selection,
        permutations=5,
    )
    oracle = Oracle(grid.targets, grid.features, grid.families, [*folds, -1, -1, -1, -1], 5, selection, "transfer")
    assert result.skill == pytest.approx({name: oracle.skill(arm) for name, arm in ARMS.items()}, abs=1e-3)


def test_ambient_skill_and_the_ladder_equal_the_oracle():
    grid = small(7)
    result = run(grid, selection="press")
    press, fixed = (Oracle(grid.targets, grid.features, grid.families, grid.query_folds, 5, s) for s in ("press", 100))
    assert result.ambient_skill["both"] == pytest.approx(press.ambient_skill(ARMS["both"]), abs=1e-4)
    assert result.ladder["both"][100] == pytest.approx(fixed.skill(ARMS["both"]), abs=1e-4)


@pytest.mark.parametrize("selection", ["press", "nested"])
@pytest.mark.parametrize("arm", [("ctx", "full"), Blend(("ctx",), ("qry_i",))])
def test_held_out_cells_reach_no_basis_penalty_or_weight(selection, arm):
    grid = small(8)
    layout = Layout.of(np.ones(grid.targets.shape[:2], bool), grid.families, grid.query_folds)
    train = layout.folds("both_unseen")[0].split.train
    before = fit_map(grid.targets, grid.features, arm, layout, 5, selection, train)
    outside = ~layout.mask(train)
    for values in (grid.targets, *grid.features.values()):
        values[outside.all(tuple(axis for axis in (0, 1) if values.shape[axis] == 1), keepdims=True)] *= -50
    after = fit_map(grid.targets, grid.features, arm, layout, 5, selection, train)
    assert after.penalties == before.penalties
    np.testing.assert_allclose(after.target.axes, before.target.axes, atol=1e-6)
    for part in before.weights:
        np.testing.assert_allclose(after.bases[part].axes, before.bases[part].axes, atol=1e-6)
        np.testing.assert_allclose(after.weights[part], before.weights[part], atol=1e-5)


def test_rounding_noise_on_a_copied_query_feature_does_not_collapse_by_default():
    grid = synthetic_grid((4, 3, 3, 2), 48, 256, seed=9)
    noise = np.random.default_rng(0).standard_normal((12, 1, 256)) + np.random.default_rng(1).standard_normal(
        (12, 48, 256)
    )
    grid.features["copy"] = (grid.features["qry_i"] * (1 + 2**-9 * noise)).astype(np.float32)
    arms = {"copy": ["copy"], "qry": ["qry_i"]}
    result = run(grid, arms, rank=48)
    assert result.skill["copy"] > result.skill["qry"] - 0.05 > 0.1
    assert run(grid, arms, rank=48, selection="press").skill["copy"] < result.skill["copy"] - 0.2


@pytest.mark.parametrize(("interaction", "gap"), [(0, 0), (1, 1 / 3)])
def test_planted_additive_and_interacting_grids_come_back(interaction, gap):
    rng = np.random.default_rng(0)
    ctx, qry, joint = (rng.standard_normal((*shape, 3)) for shape in [(40, 1), (1, 40), (40, 40)])
    targets = ctx + qry + interaction * joint
    features, arms = {"ctx": ctx, "qry": qry, "full": targets}, {"both": ["ctx", "qry"], "full": ["full"]}
    result = evaluate(
        targets, features, arms, families=np.arange(40) % 5, query_folds=np.arange(40) % 4, permutations=19
    )
    assert result.gap("full", "both").value == pytest.approx(gap, abs=0.04)
    assert result.skill["full"] > 0.99 and result.p_value["both"] == 0.05


@settings(max_examples=8)
@given(seed=st.integers(0, 999), scale=st.floats(1e-3, 1e3), shift=st.floats(-10, 10))
def test_skill_ignores_units_and_the_order_of_contexts(seed, scale, shift):
    grid = small(seed)
    before, order = run(grid, selection=10.0).skill, np.random.default_rng(seed).permutation(9)
    grid.targets, grid.families = (grid.targets[order] + shift) * scale, grid.families[order]
    grid.features = {name: (x[order] if len(x) > 1 else x) * scale for name, x in grid.features.items()}
    assert run(grid, selection=10.0).skill == pytest.approx(before, abs=1e-3)


@pytest.mark.parametrize("stored", [np.asfortranarray, lambda values: values[::-1].copy()[::-1]])
def test_an_arrays_order_in_memory_changes_nothing(stored):
    grid = small()
    grid.targets[2, 3] = np.nan
    before = run(grid, selection="press", permutations=3)
    grid.targets, grid.features = stored(grid.targets), {name: stored(x) for name, x in grid.features.items()}
    after = run(grid, selection="press", permutations=3)
    assert (after.skill, after.p_value) == (before.skill, before.p_value)


def test_torch_arrays_give_the_same_result():
    grid = small()
    before = run(grid).skill
    grid.targets = torch.tensor(grid.targets, requires_grad=True)
    grid.features = {name: torch.tensor(values) for name, values in grid.features.items()}
    assert run(grid).skill == before


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda g: setattr(g, "targets", g.targets[None]), r"must be \(contexts, queries, hidden\)"),
        (
            lambda g: g.features.update(ctx=g.features["ctx"][:, 0]),
            r"`ctx` has shape \(9, 14\); it must be \(9, 1, h\)",
        ),
        (lambda g: g.features.pop("full"), "an arm reads `full`"),
        (lambda g: setattr(g, "families", g.families[1:]), "one label for each of 9 contexts"),
        (lambda g: g.targets[0, 0, :1].fill(np.nan), "partly NaN"),
        (lambda g: g.families.fill("one"), "three families"),
    ],
)
def test_wrong_arrays_are_explained(damage, message):
    grid = small()
    damage(grid)
    with pytest.raises(InputError, match=message):
        run(grid)


def test_many_families_are_dealt_into_twelve_folds_and_still_resampled_one_by_one():
    grid = synthetic_grid((2, 2) + (1,) * 13, 8, 6, seed=10)
    grid.families = np.array([f"{int(name.split()[1]):02}" for name in grid.families])
    result = run(grid, {"full": ["full"]}, selection=10.0)
    held_out = [family for family, fold in result.folds if fold == 0]
    assert held_out == [("00", "12"), ("01", "13"), ("02", "14"), *(f"{number:02}" for number in range(3, 12))]
    dealt = grid.families.astype(int) % 12
    oracle = Oracle(grid.targets, grid.features, dealt, grid.query_folds, 5, 10.0)
    assert result.skill["full"] == pytest.approx(oracle.skill(["full"]), abs=1e-4)
    assert len(result.resampler.families) == 15


def test_two_families_give_new_queries_and_say_why_not_more():
    grid = synthetic_grid((3, 2), 12, 8, seed=11)
    assert_equals_oracle(grid, "nested", regime="unseen_query", draws=0, arms={"full": ["full"]})
    with pytest.raises(InputError, match='there are 2. With fewer, use regime="unseen_query"'):
        run(grid)


def test_rank_is_clamped_to_what_each_part_can_span():
    grid = synthetic_grid((3, 2, 2), 8, 70, seed=12)
    layout = Layout.of(np.ones((7, 8), bool), grid.families, grid.query_folds)
    everything = Cells(np.arange(7), np.arange(8))
    fitted = fit_map(grid.targets, grid.features, ("ctx", "qry_i", "full"), layout, 512, 1.0, everything)
    assert {part: w.shape for part, w in fitted.weights.items()} == {"ctx": (6, 55), "qry_i": (7, 55), "full": (55, 55)}
    assert_equals_oracle(grid, "press", rank=512, draws=1)


def test_a_blend_of_a_part_with_its_own_copy_is_not_counted_twice():
    grid = synthetic_grid((3, 3, 3, 3), 24, 8, seed=13)
    result = run(grid, {"qry": ["qry_i"], "blend": Blend(["qry_i"], ["qry_ii"])})
    assert result.skill["blend"] > result.skill["qry"] - 0.02 > 0.2
    assert result.blend_weights["blend"].min() >= 0 and result.blend_weights["blend"].max() <= 1


@pytest.mark.parametrize("second", [(1, 0.5), (1e-7, 0), (0, 3), (0, -1), (0, 0)])
def test_a_blends_free_weights_are_the_least_squares_ones(second):
    first, other, targets = np.random.default_rng(0).standard_normal((3, 50))
    pair = np.stack([first, second[0] * other + second[1] * first], 1)
    weights = free_weights(Overlaps(torch.tensor(pair.T @ pair), torch.tensor(pair.T @ targets)))
    lengths = np.linalg.norm(pair, axis=0).clip(min=1e-99)
    np.testing.assert_allclose(weights, np.linalg.lstsq(pair / lengths, targets, rcond=1e-6)[0] / lengths, rtol=1e-9)


@pytest.mark.parametrize("most", [1, 700])
def test_draws_that_are_gathered_a_few_at_a_time_equal_the_oracle(monkeypatch, most):
    monkeypatch.setattr("ctxq_assets.readout.draws.GATHERED_VALUES", {"cpu": most, "cuda": most})
    assert_equals_oracle(small(8), "press", draws=3, regime="unseen_query")
