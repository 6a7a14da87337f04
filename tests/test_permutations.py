"""The null that moves whole contexts and queries."""

import numpy as np
import pytest

from benchmarks import nulls
from benchmarks.effects import Design, simulate
from benchmarks.grid import synthetic_grid
from ctxq_assets.readout import Blend, evaluate
from ctxq_assets.readout.permutations import permute_axes, permute_cells
from ctxq_assets.readout.splits import Layout
from ctxq_resources.errors import InputError
from tests.support.oracle import Oracle

ARMS = {"ctx": ["ctx"], "both": ["ctx", "qry_i"], "full": ["full"]}


def layout_of(grid, groups=None):
    return Layout.of(np.isfinite(grid.targets[..., 0]), grid.families, grid.query_folds, groups)


def run(grid, arms=ARMS, **options):
    labels = {"families": grid.families, "query_folds": grid.query_folds}
    return evaluate(grid.targets, grid.features, arms, **labels | {"rank": 3, "seed": 5} | options)


@pytest.mark.parametrize(
    ("regime", "selection"), [("both_unseen", "press"), ("unseen_family", 1.0), ("unseen_query", "nested")]
)
def test_a_draw_is_the_whole_read_out_refitted_on_rearranged_targets_even_with_reduction(regime, selection):
    grid = synthetic_grid((2, 2, 2, 2), 10, 12, seed=1)
    result = run(grid, ARMS | {"blend": Blend(["ctx"], ["qry_i"])}, regime=regime, selection=selection, permutations=2)
    drawn = permute_axes(layout_of(grid), regime, 2, seed=5)
    for draw, (contexts, queries) in enumerate(zip(drawn.contexts.members, drawn.queries.members)):
        assert sorted(contexts) == list(range(8)) != list(contexts)
        moved = grid.targets[contexts][:, queries]
        oracle = Oracle(moved, grid.features, grid.families, grid.query_folds, 3, selection, regime)
        for name, arm in (ARMS | {"blend": (["ctx"], ["qry_i"])}).items():
            assert result.null[name][draw] == pytest.approx(oracle.skill(arm), abs=1e-4), name


def test_a_transfer_draw_moves_contexts_alike_in_both_genres_and_queries_within_each():
    grid, folds = synthetic_grid((2, 2, 2), 12, 12, seed=2), np.arange(8) % 4
    train, test = (
        (grid.targets[:, part], {name: x if x.shape[1] == 1 else x[:, part] for name, x in grid.features.items()})
        for part in (slice(8), slice(8, None))
    )
    options = {"rank": 3, "selection": "press", "permutations": 2, "seed": 5}
    result = evaluate(*test, ARMS, families=grid.families, query_folds=folds, train_on=train, **options)
    drawn = permute_axes(Layout.of(np.ones((6, 12), bool), grid.families, folds), "transfer", 2, seed=5)
    for draw, (contexts, queries) in enumerate(zip(drawn.contexts.members, drawn.queries.members)):
        assert sorted(queries[8:]) == [8, 9, 10, 11]
        moved = grid.targets[contexts][:, queries]
        oracle = Oracle(moved, grid.features, grid.families, [*folds, -1, -1, -1, -1], 3, "press", "transfer")
        assert result.null["full"][draw] == pytest.approx(oracle.skill(["full"]), abs=1e-4)


def test_families_of_any_size_move_whole_and_empty_rows_stay_out():
    design = Design((4, 3, 1, 2), (1,) * 8)
    valid = np.ones(design.shape, bool)
    valid[0], valid[8:], valid[:, 4] = False, False, False
    drawn = permute_axes(Layout.of(valid, design.family, design.group % 4), "both_unseen", 100, seed=0)
    assert set(drawn.contexts.members[:, 1:8].ravel()) == set(range(1, 8))
    assert 4 not in np.delete(drawn.queries.members, 4, 1)
    pairs = [set(zip(design.family[1:8], design.family[row[1:8]])) for row in drawn.contexts.members]
    assert all(sorted(a for a, _ in one) == [0, 1, 2] == sorted(b for _, b in one) for one in pairs)
    assert len(set().union(*pairs)) == 9


@pytest.mark.parametrize("sizes", [(2,) * 8, (3, 3, 1, 2, 1, 1, 3, 2)])
def test_groups_move_whole_where_they_fit_and_no_query_is_repeated_while_another_is_spare(sizes):
    design = Design((1, 1, 1), sizes)
    layout = Layout.of(np.ones(design.shape, bool), design.family, design.group % 4, design.group)
    drawn = permute_axes(layout, "both_unseen", 50, seed=0).queries
    assert (np.sort(drawn.members) == np.arange(16)).all()
    assert (layout.query_fold[drawn.members] == drawn.folds[:, layout.query_fold]).all()
    pieces = [len(set(zip(design.group, design.group[row]))) for row in drawn.members]
    assert max(pieces) == 8 if len(set(sizes)) == 1 else min(pieces) < max(pieces) <= 12


def test_a_gap_that_moves_onto_a_cell_is_filled_so_that_an_additive_grid_stays_additive():
    rng = np.random.default_rng(0)
    ctx, qry = rng.standard_normal((8, 1, 3)), rng.standard_normal((1, 8, 3))
    whole = ctx + qry
    gappy = np.where(rng.random((8, 8, 1)) < 0.15, np.nan, whole)
    families, folds, features = np.arange(8) // 2, np.arange(8) % 4, {"ctx": ctx, "qry": qry}
    labels = {"families": families, "query_folds": folds, "selection": 1.0, "permutations": 1, "seed": 5}
    result = evaluate(gappy, features, {"both": ["ctx", "qry"]}, **labels)
    drawn = permute_axes(Layout.of(np.isfinite(gappy[..., 0]), families, folds), "both_unseen", 1, seed=5)
    moved = whole[drawn.contexts.members[0]][:, drawn.queries.members[0]] + 0 * gappy
    oracle = Oracle(moved, features, families, folds, 3, 1.0)
    assert result.null["both"][0] == pytest.approx(oracle.skill(["ctx", "qry"]), abs=1e-3)


def test_cells_is_the_null_of_single_cells():
    grid = synthetic_grid((2, 2, 2), 8, 6, seed=3)
    named = run(grid, selection="press", permutations=3, permute="cells")
    listed = run(grid, selection="press", permutations=permute_cells(layout_of(grid), 3, seed=5))
    assert named.null["full"].tolist() == listed.null["full"].tolist()
    with pytest.raises(InputError, match="`permute` must be one of"):
        run(grid, permute="rows")
    with pytest.raises(InputError, match="give a count"):
        run(grid, permute="axes", permutations=[list(range(48))])


def test_draws_that_cannot_differ_from_the_observed_fit_count_against_it():
    grid = synthetic_grid((1, 2), 16, 8, seed=4)
    grid.targets += 30 * np.random.default_rng(0).standard_normal((3, 1, 8)).astype(np.float32)
    grid.features["ctx"] = np.eye(3, dtype=np.float32)[:, None]
    result = run(grid, {"ctx": ["ctx"]}, regime="unseen_query", selection=1.0, permutations=40)
    assert result.skill["ctx"] > 0.5 and result.p_value["ctx"] > 0.3


def test_the_default_null_is_as_wide_as_the_skills_of_unrelated_targets_and_that_of_cells_is_not():
    design, rng = Design((3,) * 3, (1,) * 12), np.random.default_rng(0)
    features = nulls.unrelated_features(rng, design)
    targets = [simulate(rng, design, nulls.TARGETS["query"], 8) for _ in range(60)]
    rates = {}
    for permute in ("axes", "cells"):
        case = nulls.Case(design=design, regime="unseen_query", selection=100.0, permute=permute)
        p_values = nulls.skills_and_p_values(case, features, targets, 19, rng)[1][:, 1]
        rates[permute] = np.mean((p_values <= 0.1) | (p_values > 0.9))
    assert 0.1 < rates["axes"] < 0.3 and rates["cells"] > 0.5


def test_the_simulations_measure_what_evaluate_gives():
    case, rng = nulls.Case(design=Design((2, 1, 2), (1,) * 8)), np.random.default_rng(0)
    features = nulls.unrelated_features(rng, case.design)
    targets = [simulate(rng, case.design, nulls.TARGETS["all"], 12) for _ in range(2)]
    skills, p_values = nulls.skills_and_p_values(case, features, targets, 19, np.random.default_rng(1))
    seed = int(np.random.default_rng(1).integers(2**31, size=2)[1])
    labels = {"families": case.design.family, "query_folds": case.design.group % 4}
    result = evaluate(targets[1], features, nulls.ARMS, **labels, rank=nulls.RANK, permutations=19, seed=seed)
    assert list(result.skill.values()) == pytest.approx(skills[1], abs=1e-4)
    assert list(result.p_value.values()) == p_values[1].tolist()
