"""The direct path and the relations between maps, against plain float64 least squares."""

import numpy as np
import pytest
from scipy.linalg import subspace_angles

from benchmarks.grid import synthetic_grid
from ctxq_assets.readout import evaluate
from ctxq_assets.readout.direct import DirectPath
from ctxq_assets.readout.direct_scores import score_direct_path
from ctxq_assets.readout.fold import training_sets
from ctxq_assets.readout.reduction import reduce_feature
from ctxq_assets.readout.relations import change, principal_angles, written_subspace
from ctxq_assets.readout.splits import Layout
from tests.support.oracle import LONG, best, project

ARMS = {"query": ("qry_i",), "stitched": ("ctx", "qry_i"), "cells": ("ctx", "full")}
RANK = 3


def plain_direct_fit(grid, parts, train, penalty):
    """Solves for the gains and every output's weights as one stacked least-squares problem. Returns predictions."""
    shape, train = grid.targets.shape, train.ravel()
    targets = grid.targets.reshape(-1, shape[2]).astype(float)
    rows = [np.broadcast_to(grid.features[part], shape).reshape(targets.shape).astype(float) for part in parts]
    ridge = np.kron(np.hstack([project(x, train, RANK, True) for x in rows]), np.eye(shape[2]))
    design = np.hstack([np.stack([(x - x[train].mean(0)).ravel() for x in rows], 1), ridge])
    mean = targets[train].mean(0)
    damping = np.sqrt(penalty) * np.eye(design.shape[1])[len(parts) :]
    wanted = np.concatenate([(targets[train] - mean).ravel(), np.zeros(len(damping))])
    solution = np.linalg.lstsq(np.vstack([design[np.repeat(train, shape[2])], damping]), wanted)[0]
    return (design @ solution).reshape(shape) + mean, solution[: len(parts)]


@pytest.mark.parametrize("regime", ["both_unseen", "unseen_query"])
def test_the_direct_path_equals_plain_least_squares(regime):
    grid = synthetic_grid((2, 2, 2, 2), 12, 7, seed=1)
    grid.targets += 0.6 * grid.features["qry_i"] + 0.3 * grid.features["ctx"]
    grid.targets[[0, 3], [1, 7]] = np.nan
    layout = Layout.of(np.isfinite(grid.targets[..., 0]), grid.families, grid.query_folds)
    folds = layout.folds(regime)[:3]
    sets = training_sets(layout, folds, ARMS, "nested")
    coordinates = {part: reduce_feature(grid.features[part], layout, RANK, sets[part]) for part in sets}
    scores = score_direct_path(DirectPath(layout, grid.targets, grid.features, coordinates), ARMS, folds)

    def errors(parts, split, penalty):
        predicted, gains = plain_direct_fit(grid, parts, layout.mask(split.train), penalty)
        return np.square(grid.targets - predicted).sum(2)[layout.mask(split.test[0])], predicted, gains

    for name, parts in ARMS.items():
        for number, fold in enumerate(folds):
            inner = layout.inner_splits(fold.split.train, regime)
            penalty = best(LONG, [sum(errors(parts, split, step)[0].sum() for split in inner) for step in LONG])
            expected, predicted, gains = errors(parts, fold.split, penalty)
            train, test = layout.mask(fold.split.train), layout.mask(fold.split.test[0])
            assert scores.ss_res[name][test] == pytest.approx(expected, rel=1e-3)
            assert [scores.gains[name][part][number] for part in parts] == pytest.approx(gains, abs=1e-3)
            nearest = np.square(predicted[test][:, None] - grid.targets[test]).sum(2).argmin(1)
            assert scores.retrieved[name][test].tolist() == (nearest == np.arange(test.sum())).tolist()
            left = grid.targets - sum(grid.features[part] for part in parts)
            no_fit = np.square(left - left[train].mean(0)).sum(2)[test]
            assert scores.no_fit_ss_res[name][test] == pytest.approx(no_fit, rel=1e-3)


def test_angles_and_changes_equal_those_worked_out_another_way():
    first, second = np.linalg.qr(np.random.default_rng(0).standard_normal((2, 9, 3))).Q
    assert principal_angles(first, second) == pytest.approx(np.degrees(subspace_angles(first, second))[::-1])
    assert abs(written_subspace(np.diag([1.0, 10, 5]))).round().tolist() == [[0, 0], [1, 0], [0, 1]]
    found = change(np.array([[3.0, 0]]), np.array([[3.0, 4]]))
    assert (found.size, found.cosine) == pytest.approx((4 / 3, 0.6))


def test_evaluate_takes_one_number_a_cell():
    grid = synthetic_grid((2, 2, 2), 12, 7)
    options = {"families": grid.families, "query_folds": grid.query_folds, "rank": 3, "permutations": 5}
    flat, deep = (evaluate(grid.targets[..., key], grid.features, ARMS, **options) for key in (0, slice(1)))
    assert flat.skill == deep.skill and flat.ss_tot.shape == grid.targets.shape[:2]
