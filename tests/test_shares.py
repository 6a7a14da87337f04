"""Variance shares, their intervals, sampling noise and shifts."""

import numpy as np
import pytest
from scipy import stats

from ctxq_assets.stats import variance_shares
from ctxq_assets.stats.influence import family_behind_shares
from ctxq_assets.stats.noise import sampling_noise
from ctxq_assets.stats.shares import estimate_shares
from ctxq_assets.stats.shifts import cell_shifts, context_shifts


def planted(shares, contexts, queries, samples=1, width=40, seed=0):
    normal = np.random.default_rng(seed).standard_normal
    shapes = [(1, contexts, 1), (1, 1, queries), (1, contexts, queries), (samples, contexts, queries)]
    return 5 + sum(np.sqrt(share) * normal((*shape, width)) for share, shape in zip(shares, shapes))


def textbook_shares(samples):
    """A balanced two-way analysis of variance with replicates."""
    k, c, q, _ = samples.shape
    cells = samples.mean(0) - samples.mean((0, 1, 2))
    context, query = q * np.sum(cells.mean(1) ** 2), c * np.sum(cells.mean(0) ** 2)
    within = samples.var(0, ddof=1).sum(2).mean() if k > 1 else 0
    squares = np.array([context, query, np.sum(cells**2) - context - query, within * (c * q - 1)])
    squares -= within / k * np.array([c - 1, q - 1, (c - 1) * (q - 1), 0])
    return squares / squares.sum()


def test_planted_variance_shares_come_back():
    targets = planted([0.2, 0.7, 0.1, 0], 90, 90)[0]
    targets[3, 4] = np.nan
    assert variance_shares(targets) == pytest.approx({"context": 0.2, "query": 0.7, "interaction": 0.1}, abs=0.015)


@pytest.mark.parametrize("count", [1, 3])
def test_shares_and_intervals_equal_a_plain_jackknife_of_the_textbook_analysis(count):
    samples = planted([0.2, 0.4, 0.2, 0.2], 10, 12, count)
    families, groups = np.arange(10) % 5, np.arange(12) // 2
    found = estimate_shares(samples.mean(0), families, groups, sampling_noise(samples))
    value = np.arcsin(textbook_shares(samples) ** 0.5)
    by_family = np.arcsin(np.sqrt([textbook_shares(samples[:, families != f]) for f in range(5)]))
    by_group = np.arcsin(np.sqrt([textbook_shares(samples[:, :, groups != g]) for g in range(6)]))
    corrected = value - 4 * (by_family.mean(0) - value) - 5 * (by_group.mean(0) - value)
    margin = np.hypot(stats.t.ppf(0.975, 4) * 2 * by_family.std(0), stats.t.ppf(0.975, 5) * 5**0.5 * by_group.std(0))
    assert found.value == pytest.approx(textbook_shares(samples), abs=1e-9)
    assert found.low == pytest.approx(np.sin(np.minimum(value, corrected) - margin) ** 2, abs=1e-9)
    assert found.high == pytest.approx(np.sin(np.maximum(value, corrected) + margin) ** 2, abs=1e-9)


def test_an_additive_grid_with_noise_has_no_interaction_left_even_with_samples_missing():
    samples = planted([0.2, 0.4, 0, 0.4], 30, 30, 4)
    samples[np.random.default_rng(0).random(samples.shape[:3]) < 0.3] = np.nan
    samples[:, 0, 0] = np.nan
    counts = np.isfinite(samples[..., :1]).sum(0)
    targets = np.nansum(samples, 0) / np.where(counts, counts, np.nan)
    found = estimate_shares(targets, np.arange(30) % 6, range(30), sampling_noise(samples))
    assert variance_shares(targets)["interaction"] > 0.15
    assert found.value[2] < 0.005 and found.low[2] == 0 and found.value.sum() == pytest.approx(1)
    assert found.value[3] == pytest.approx(0.4, abs=0.02)


def test_the_noise_ceiling_is_the_skill_of_knowing_the_truth():
    truth = planted([0.2, 0.4, 0.1, 0], 20, 20)
    samples = truth + np.random.default_rng(1).standard_normal((4, 20, 20, 40))
    targets = samples.mean(0)
    best = 1 - np.sum((targets - truth) ** 2) / np.sum((targets - targets.mean((0, 1))) ** 2)
    found = estimate_shares(targets, np.arange(20) % 5, range(20), sampling_noise(samples))
    assert found.noise_ceiling == pytest.approx(best, abs=0.01) and best < 0.8


def test_noise_is_measured_along_the_given_axes_and_needs_two_samples():
    samples = np.zeros((2, 1, 1, 2))
    samples[1] = 2, 4
    assert sampling_noise(samples).of_the_target.item() == 5
    assert sampling_noise(samples, np.array([[1.0], [0]])).of_one_answer.item() == 2
    assert sampling_noise(samples[:1]) is None


def test_a_family_that_holds_most_of_the_context_share_is_found_even_beside_a_lost_one():
    targets, families = planted([0.05, 0.7, 0.1, 0], 12, 16)[0], np.arange(12) // 2
    targets[:2] = np.nan
    even = estimate_shares(targets, families, range(16))
    targets[6:8] += 1.5
    uneven = estimate_shares(targets, families, range(16))
    assert family_behind_shares(even.value, even.without_family) is None
    assert family_behind_shares(uneven.value, uneven.without_family) == 3
    assert uneven.without_family[3] == pytest.approx(textbook_shares(targets[None, [2, 3, 4, 5, 8, 9, 10, 11]]))


def test_with_two_families_the_intervals_are_for_these_contexts():
    found = estimate_shares(planted([0.2, 0.7, 0.1, 0], 2, 40)[0], [0, 1], range(40))
    assert (found.high - found.low)[:3].min() > 0 and (found.high - found.low).max() < 0.2


def test_shifts_are_in_units_of_the_distance_between_queries():
    queries = np.array([[0.0, 0], [3, 4], [np.nan, np.nan]])
    moved = np.nan_to_num(queries) + np.array([[0, 5], [0, 35], [1, 1]])
    shifts = cell_shifts(np.stack([queries, moved, np.full_like(moved, np.nan)]), 0)
    np.testing.assert_allclose(shifts, [[0, 0, np.nan], [1, 7, np.nan], [np.nan] * 3])
    np.testing.assert_allclose(context_shifts(shifts), [0, 5, np.nan])
