"""The arithmetic of comparing two models, on arrays whose answers are known."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge

from ctxq_assets.readout.retention import carried_gains
from ctxq_assets.readout.splits import Layout
from ctxq_assets.stats import Resampler
from ctxq_assets.stats.model_shift import Shift, split_shift
from ctxq_assets.stats.paired import ratio_difference, share_differences
from ctxq_assets.stats.shares import left_out_shares
from ctxq_assets.study.compare import at_same_depth
from ctxq_assets.tasks.borrowing import borrowed_reads
from ctxq_resources.model.answer_format import AnswerFormat, Reasoning

FAMILIES, QUERIES = np.repeat(np.arange(8), 2), np.arange(20)


def effects(random, width, family=1.0, query=1.0, cell=1.0):
    """Returns a grid that varies by family, by context, by query and by cell."""
    by_context = random.normal(size=(8, 1, width))[FAMILIES] + 0.5 * random.normal(size=(16, 1, width))
    return family * by_context + query * random.normal(size=(1, 20, width)) + cell * random.normal(size=(16, 20, width))


def test_the_weights_and_the_text_add_up_to_the_total_even_with_missing_samples():
    first, second, borrowed = np.random.default_rng(0).normal(size=(3, 2, 4, 5, 6))
    first[0, 0, 0] = second[1, 1, 1] = borrowed[1, 1, 1] = borrowed[0, 2, 2] = np.nan
    total, weights, text = (shift.vectors for shift in split_shift(first, second, borrowed).values())
    assert not np.isnan(total).any() and np.argwhere(np.isnan(text[..., 0])).tolist() == [[2, 2]]
    total[2, 2] = np.nan
    np.testing.assert_allclose(weights + text, total, atol=1e-12)
    np.testing.assert_allclose(text[3, 3], (borrowed - first)[:, 3, 3].mean(0))


def test_a_shifts_shares_are_those_that_were_planted():
    by_context, by_query = np.array([1, -1, 1, -1.0])[:, None], np.array([1, 1, -1, -1.0])[None]
    planted = np.stack(np.broadcast_arrays(1, 2 * by_context, 3 * by_query, 4 * by_context * by_query), 2)
    expected = {"constant": 1 / 30, "context": 4 / 30, "query": 9 / 30, "interaction": 16 / 30}
    assert Shift(planted[None]).shares() == pytest.approx(expected)


@pytest.mark.parametrize("over_families", [True, False])
def test_a_paired_interval_is_a_contrasts_own_where_the_totals_are_shared(over_families):
    first, second, total = np.random.default_rng(0).random((3, 16, 20))
    resampler = Resampler(FAMILIES, QUERIES, 200)
    found = ratio_difference(resampler, (first, total), (second, total), over_families)
    expected = (resampler.estimate if over_families else resampler.over_queries)(second - first, total)
    assert (found.value, found.low, found.high) == pytest.approx((expected.value, expected.low, expected.high))


def test_paired_intervals_hold_zero_for_models_that_are_alike_and_find_a_planted_difference():
    random, resampler = np.random.default_rng(0), Resampler(FAMILIES, QUERIES, 200)
    false_alarms, found = np.zeros(4), np.zeros(4)

    def verdicts(first, second):
        shares = share_differences(*(left_out_shares(one, FAMILIES, QUERIES, None) for one in (first, second)))
        ratios = [
            (np.square(one - one.mean(1, keepdims=True)).sum(2), np.square(one).sum(2)) for one in (first, second)
        ]
        return [one.low > 0 or one.high < 0 for one in (*shares[:3], ratio_difference(resampler, *ratios, True))]

    for _ in range(60):
        shared = effects(random, 8)
        first, alike = (shared + 0.4 * effects(random, 8) for _ in range(2))
        false_alarms += verdicts(first, alike)
        found += verdicts(first, alike + 1.5 * effects(random, 8, family=0, query=0))
    assert false_alarms.max() <= 6 and found.min() >= 50


def test_carried_gains_equal_a_plain_refit():
    random = np.random.default_rng(0)
    mixing = random.normal(size=(2, 6, 6))

    def model(offset):
        features = {"ctx": random.normal(offset, size=(16, 1, 6)), "full": effects(random, 6) + offset}
        return features["ctx"] @ mixing[0] + features["full"] @ mixing[1] + effects(random, 6), features

    first, second = model(0), model(5)
    second[0][3, 4] = np.nan
    layout = Layout.of(np.ones((16, 20), bool), FAMILIES, QUERIES % 4)
    gains = carried_gains(first, second, {"arm": ("ctx", "full")}, layout, "both_unseen", 3, 10.0)["arm"]

    train = (FAMILIES != 2)[:, None] & (QUERIES % 4 != 1)
    test = (FAMILIES == 2)[:, None] & (QUERIES % 4 == 1)
    their_train = train & ~np.isnan(second[0][..., 0])
    own, theirs = [], []
    for part in ("ctx", "full"):
        ours, other = (np.broadcast_to(features[part], (16, 20, 6)) for _, features in (first, second))
        deviation = ours[train].std(0)
        pca = PCA(3).fit(ours[train] / deviation)
        own.append(pca.transform(ours[train] / deviation))
        theirs.append((other[test] - other[their_train].mean(0)) / deviation @ pca.components_.T)
    pca = PCA(3).fit(first[0][train])
    ridge = Ridge(10.0).fit(np.hstack(own), pca.transform(first[0][train]))
    predicted, actual = (
        ridge.predict(np.hstack(theirs)) @ pca.components_,
        second[0][test] - second[0][their_train].mean(0),
    )
    np.testing.assert_allclose(gains[test], (actual**2 - (actual - predicted) ** 2).sum(1), rtol=1e-3, atol=1e-3)
    assert np.argwhere(np.isnan(gains)).tolist() == [[3, 4]]


def test_a_borrowed_read_covers_just_the_answer_or_is_left_out(reference):
    plain = reference.grid()
    thinking = AnswerFormat((0,), reasoning=Reasoning("<t>", "</t>"), spellings={300: "<t>", 301: "</t>"})
    reasoner = replace(plain, answer_format=thinking)
    answers = {plain.prompt(0, 0).key: [300, 7, 301, 8, 9], plain.prompt(0, 1).key: [8, 400]}
    for reader, forced in ((plain, (8, 9)), (reasoner, (300, 7, 301, 8, 9))):
        read, unknown_token, unanswered = borrowed_reads(reader, reasoner, answers, 0, 341)[0][:3]
        assert (read.answer, read.stop - read.start, read.stop) == (forced, 2, read.length)
        assert unknown_token is None and unanswered is None


def test_layers_are_matched_by_the_share_of_blocks_that_has_run():
    assert [at_same_depth(layer, 30, 24) for layer in (0, 14, 20, 29)] == [0, 11, 16, 23]
    assert [at_same_depth(layer, 7, 7) for layer in range(7)] == list(range(7))
