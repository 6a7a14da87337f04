import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ctxq_assets.stats import Resampler, decomposability, gap_interval, p_value, skill_interval, variance_shares
from ctxq_assets.stats.shares import context_shifts
from ctxq_assets.stats.verdicts import direction, reason_to_withhold
from tests.support.published import ARMS, GAPS, SS_TOT


@pytest.mark.parametrize("arm", ARMS)
def test_published_skills(arm):
    residual, skill, interval = ARMS[arm]
    value, *bounds = skill_interval(residual, SS_TOT)
    assert value == pytest.approx(skill, abs=1e-9)
    assert bounds == pytest.approx(interval, abs=0.03)


@pytest.mark.parametrize(("a", "b", "gap", "interval"), GAPS)
def test_published_gaps(a, b, gap, interval):
    value, *bounds = gap_interval(ARMS[a][0], ARMS[b][0], SS_TOT)
    assert value == pytest.approx(gap, abs=1e-9)
    assert bounds == pytest.approx(interval, abs=0.03)


def test_the_published_decomposability_is_undefined():
    ctx, qry, concat, full = (ARMS[f"parent/arm_{name}"][0] for name in ("ctx", "qry_i", "concat_i", "full"))
    result = decomposability(ctx, qry, concat, full, SS_TOT)
    assert not result.defined and result.value is None
    assert result.denominator == pytest.approx(0.012150590869228983, abs=1e-9)
    assert result.guard == pytest.approx(0.0734, abs=0.005)


def test_decomposability_of_a_clear_gain():
    total = np.array([1.0, 2, 3])
    assert decomposability(0.9 * total, 0.6 * total, 0.5 * total, 0.2 * total, total).value == pytest.approx(0.25)


def test_planted_variance_shares_come_back():
    rng = np.random.default_rng(0)
    parts = (
        np.sqrt(share) * rng.standard_normal((*shape, 40))
        for share, shape in [(0.2, (90, 1)), (0.7, (1, 90)), (0.1, (90, 90))]
    )
    targets = 5 + sum(parts)
    targets[3, 4] = np.nan
    assert variance_shares(targets) == pytest.approx({"context": 0.2, "query": 0.7, "interaction": 0.1}, abs=0.015)


def test_a_context_shift_is_in_units_of_the_distance_between_queries():
    queries = np.array([[0.0, 0], [3, 4]])
    assert context_shifts(np.stack([queries, queries + np.array([0, 10])]), 0) == pytest.approx([0, 2])


def test_with_no_query_variation_the_two_way_interval_is_the_t_interval_of_the_families():
    gaps = np.array([0.1, 0.3, 0.0, 0.2, 0.5, 0.15, 0.25])
    estimate = Resampler(range(7), range(5), 20_000).estimate(np.tile(gaps[:, None], 5), np.ones((7, 5)))
    assert (estimate.low, estimate.high) == pytest.approx(
        stats.t.interval(0.95, 6, gaps.mean(), stats.sem(gaps)), abs=0.005
    )


def test_paraphrases_are_resampled_together():
    gain = np.tile(np.repeat(np.random.default_rng(0).standard_normal(10), 4), (7, 1))
    alone, grouped = (
        Resampler(range(7), g).estimate(gain, np.ones_like(gain)) for g in (range(40), np.arange(40) // 4)
    )
    assert grouped.error == pytest.approx(2 * alone.error, rel=0.1)


@given(st.integers(0, 999))
def test_a_gap_is_antisymmetric_and_a_difference_of_skills(seed):
    a, b, total = np.random.default_rng(seed).uniform(0.1, 1, (3, 7))
    value, low, high = gap_interval(a, b, total)
    assert gap_interval(b, a, total) == pytest.approx((-value, -high, -low))
    assert value == pytest.approx(skill_interval(a, total)[0] - skill_interval(b, total)[0])


def test_a_tied_draw_counts_against_the_result():
    assert p_value(0.5, np.array([0.1, 0.5, 0.7])) == 3 / 4


def test_verdicts():
    assert [direction(*bounds) for bounds in [(0.1, 1), (-1, -0.1), (-1, 1)]] == [
        "positive",
        "negative",
        "inconclusive",
    ]
    healthy, one_beats = {"a": 0.3, "b": 0.0}, {"a": 0.01, "b": 0.5}
    assert reason_to_withhold(healthy, one_beats, 0.4) is None
    assert "under 0.05" in reason_to_withhold(healthy, one_beats, 0.04)
    assert "collapsed" in reason_to_withhold({"a": 0.3, "b": -0.06}, one_beats, 0.4)
    assert "null" in reason_to_withhold(healthy, {"a": 0.06, "b": 0.5}, 0.4)
