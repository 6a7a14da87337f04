import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ctxq_assets.stats import Resampler, decomposability, gap_interval, p_value, skill_interval
from ctxq_assets.stats.degeneracy import is_echo, is_repetition
from ctxq_assets.stats.design import outlook
from ctxq_assets.stats.influence import deciding_family
from ctxq_assets.stats.power import Projection, groups_needed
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


def test_decomposability_is_not_built_on_a_collapsed_arm():
    total = np.array([1.0, 2, 3])
    result = decomposability(1.2 * total, 0.6 * total, 0.9 * total, 0.2 * total, total)
    assert result.value is None and "collapsed (skill -0.20)" in result.reason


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


def test_the_interval_over_queries_is_their_t_interval_whatever_the_families_do():
    gaps = np.random.default_rng(0).normal(0.1, 0.2, 9)
    found = Resampler(range(2), range(9)).over_queries(gaps + np.array([[5], [-5]]), np.ones((2, 9)))
    assert (found.low, found.high) == pytest.approx(stats.t.interval(0.95, 8, gaps.mean(), stats.sem(gaps)))


def gaps_of(families, queries, spreads, seed):
    normal = np.random.default_rng(seed).standard_normal
    gain = sum(s * normal(shape) for s, shape in zip(spreads, [(families, 1), (1, queries), (families, queries)]))
    estimate = Resampler(range(families), range(queries), 500).estimate(gain, np.ones_like(gain))
    return Projection.of(gain, np.ones_like(gain), estimate.high - estimate.value)


@pytest.mark.parametrize(("spreads", "limit"), [((0.3, 0.05, 0.2), "families"), ((0.02, 0.6, 0.2), "queries")])
def test_a_study_of_the_projected_size_has_the_chosen_half_width(spreads, limit):
    needs = [gaps_of(20, 30, spreads, seed).needs(0.07) for seed in range(9)]
    reached = [gaps_of(need.families, need.groups, spreads, 100 + i).present for i, need in enumerate(needs)]
    assert {need.limited_by for need in needs} == {limit}
    assert np.median(reached) == pytest.approx(0.07, rel=0.2)


def test_a_width_that_is_reached_needs_nothing_more_and_one_out_of_reach_has_no_size():
    projection = gaps_of(7, 16, (0.1, 0.1, 0.1), 0)
    assert (projection.needs(0.9).families, projection.needs(0.9).groups) == (7, 16)
    assert projection.needs(1e-5).families is None
    assert groups_needed(100, 0.1, 0.05) == pytest.approx(390, rel=0.04) and groups_needed(100, 0.1, 1e-5) is None


@pytest.mark.parametrize(
    ("gaps", "without"),
    [
        ([0.1, 0.12, -1.3, 0.08, 0.1], 0.1),  # it turns the sign
        ([0.2, 0.22, -0.3, 0.18, 0.2], 0.2),  # it holds back the verdict
        ([0.5, 0.52, 0.3, 0.48, 0.5], None),  # it stands out, but decides nothing
        ([0.3, -0.3, 0.31, -0.3, 0.0], None),  # several would turn the sign
    ],
)
def test_a_family_decides_only_if_it_stands_out_and_changes_the_result(gaps, without):
    gain, resampler = np.tile(np.array(gaps)[:, None], 4), Resampler(list("abcde"), range(4))
    found = deciding_family(resampler, gain, np.ones((5, 4)), resampler.estimate(gain, np.ones((5, 4))))
    assert (found and (found.family, round(found.value_without, 6))) == (without and ("c", without))


@pytest.mark.parametrize(
    ("design", "said"),
    [
        ((3, 48, 1000), "too small to settle anything.*Add families"),
        ((12, 4, 1000), "too small to settle anything.*Add queries"),
        ((7, 48, 1000), r"^Expect a contrast's interval to be about ±0.06 to ±0.22.$"),
        ((2, 48, 1000), "tested only on new queries. Expect"),
        ((7, 48, 18), "every verdict is withheld"),
    ],
)
def test_the_outlook_of_a_design(design, said):
    assert re.search(said, " ".join(outlook(*design)))


@pytest.mark.parametrize(
    ("answer", "repetition", "echo"),
    [
        ("The sky is blue because air scatters short waves most.", False, False),
        ("Blue", False, False),
        ("", False, False),
        ("I am sorry. I am sorry. I am sorry. I am sorry. I am", True, False),
        ("\n" * 8, True, False),
        ("好的好的好的好的好的好的", True, False),
        ("Why is the sky blue in the\ndaytime?", False, True),
        ("You are a nurse on a busy ward.", False, True),
    ],
)
def test_loops_and_copies_are_told_from_answers(answer, repetition, echo):
    prompt = ["You are a nurse on a busy ward.", "Why is the sky blue in the daytime?"]
    assert (is_repetition(answer), is_echo(answer, prompt)) == (repetition, echo)
