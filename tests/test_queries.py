"""A genre's queries: reading, filtering, sampling and folds."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctxq_assets.inputs.filters import filter_reasons
from ctxq_assets.inputs.sampling import deal_folds, match_lengths
from ctxq_assets.study.sources import Source
from ctxq_resources.errors import InputError
from ctxq_resources.store.hashing import digest
from tests.support.files import battery, exchange, json_lines, only_problem, pools, save

TEXTS = ["why is this wet", "which fish can fly", "how far is Paris", "say hi to the cook"]


def texts(folder, genre, contexts=()):
    return [query.text for query in pools(folder, contexts, only=genre)["only"]]


def chat(text):
    return [{"role": "system", "content": "Be brief."}, *exchange(text, "so"), {"role": "tool", "content": None}]


TURNS = {
    "strings.jsonl": json_lines({"turns": [text, "say more"]} for text in TEXTS),
    "strings.csv": pd.DataFrame({"turns": [json.dumps([text, "say more"]) for text in TEXTS]}).to_csv(index=False),
    "no_roles.jsonl": json_lines({"turns": [{"content": text}]} for text in TEXTS),
    "openai.parquet": pd.DataFrame({"turns": map(chat, TEXTS)}).to_parquet(),
    "written.jsonl": json_lines({"turns": json.dumps(chat(text))} for text in TEXTS),
    "sharegpt.json": json.dumps(
        [{"turns": [{"from": "gpt", "value": "hi"}, {"from": "human", "value": text}]} for text in TEXTS]
    ),
}


@pytest.mark.parametrize("name", TURNS)
def test_a_list_of_turns_gives_what_the_user_says_first(tmp_path, name):
    source = {"file": save(tmp_path, name, TURNS[name]), "column": "turns"}
    assert texts(tmp_path, {"queries": source, "filter": True}) == TEXTS
    assert "holds lists of turns" in only_problem(texts, tmp_path, {"queries": source, "filter": True, "sample": 8})


def test_a_query_about_a_list_stays_whole_and_a_python_list_is_refused(tmp_path):
    lists = [json.dumps([text, "a"]) for text in TEXTS]
    assert texts(tmp_path, save(tmp_path, "q.csv", pd.DataFrame({"query": lists}).to_csv())) == lists
    name = save(tmp_path, "q.csv", pd.DataFrame({"turns": [[text, "a"] for text in TEXTS]}).to_csv())
    assert "not valid JSON" in only_problem(texts, tmp_path, {"queries": {"file": name, "column": "turns"}})


def test_columns_name_the_id_and_the_group(tmp_path):
    rows = json_lines({"n": 80 + number, "ask": text, "topic": text[:3]} for number, text in enumerate(TEXTS))
    source = {"file": save(tmp_path, "q.jsonl", rows), "columns": {"id": "n", "query": "ask", "group": "topic"}}
    query = pools(tmp_path, only={"queries": source})["only"][0]
    assert (query.id, query.text, query.group) == ("80", TEXTS[0], "group why")


@pytest.mark.parametrize("filtered", [False, True])
@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"query": {"text": "a b c d"}}, "must be text"),
        ({"query": [1, 2]}, "must be a list like"),
        ({"query": None, "id": 1}, "the query is blank"),
        ({"query": "a b c \0"}, "holds a NUL"),
        ({"query": "a b c d", "gruop": 1}, "meant to be `group`"),
        ({"question": "a b c d"}, "no `query` column"),
    ],
)
def test_one_cause_is_one_error_with_or_without_the_filter(tmp_path, record, message, filtered):
    name = save(tmp_path, "q.jsonl", json_lines([record] * 50))
    assert message in only_problem(texts, tmp_path, {"queries": name, "filter": filtered})


def test_a_filter_does_not_hide_one_faulty_row_among_sound_ones(tmp_path):
    rows = [{"id": number, "query": text} for number, text in enumerate(TEXTS)]
    name = save(tmp_path, "q.jsonl", json_lines([*rows, {"id": 8, "query": ""}, {"query": "a b c d"}]))
    assert "row 6: the id is blank" in only_problem(texts, tmp_path, {"queries": name, "filter": True})


def test_a_shortage_says_what_the_filter_dropped(tmp_path):
    name = save(tmp_path, "q.txt", "\n".join([*TEXTS, "too short", "so short", TEXTS[0]]))
    assert only_problem(texts, tmp_path, {"queries": name, "filter": True, "sample": 5}) == (
        "q.txt: only 4 of its queries are usable, and 5 are wanted. Dropped: 2 (under 3 words); 1 (a duplicate)"
    )


def test_a_bare_na_is_never_a_group(tmp_path):
    rows = "query,group\n" + "".join(f"{text},NA\n" for text in TEXTS)
    assert len({query.group for query in pools(tmp_path, only=save(tmp_path, "q.csv", rows))["only"]}) == 4
    assert "row 2: `group` is NA" in only_problem(texts, tmp_path, save(tmp_path, "q.csv", rows + "more,EU\n"))
    quoted = rows.replace("NA", '"NA"') + "a,EU\nb,\nc,\n"
    assert pools(tmp_path, only=save(tmp_path, "q.csv", quoted))["only"][3].group == "group na"


def test_the_spellings_of_a_name_are_one_group(tmp_path):
    names = ["café x", "CAFE\u0301 X", "\uff43afé\u00a0x ", "b", "c", "d"]
    rows = "query,group\n" + "".join(f"q{number},{name}\n" for number, name in enumerate(names))
    assert [query.group for query in pools(tmp_path, only=save(tmp_path, "q.csv", rows))["only"]][:3] == [
        "group café x"
    ] * 3


def test_duplicates_are_dropped_without_the_other_filters(tmp_path):
    kept = ["Hi", "語語", "word " * 200 + "end", "Hi there"]
    name = save(tmp_path, "q.txt", "\n".join([kept[0], *kept, "HI  there"]))
    assert "row 2: this query is also at" in only_problem(texts, tmp_path, name)
    source = {"file": name, "drop_duplicates": True}
    assert texts(tmp_path, {"queries": source}) == kept
    first = save(tmp_path, "first.txt", "\n".join([*TEXTS, "Hi"]))
    drawn = pools(tmp_path, tested={"queries": source, "train_on": "first"}, first=first)
    assert [(query.id, query.text) for query in drawn["tested"]] == list(zip(["q3", "q4", "q5"], kept[1:]))


def test_short_turns_of_a_context_drop_no_query(tmp_path):
    chats = [exchange("hi", "Paris"), exchange("the cook", "?"), exchange("i", "far is Par")]
    contexts = battery(tmp_path, save(tmp_path, "c.jsonl", json_lines(chats)))
    assert texts(tmp_path, {"queries": save(tmp_path, "q.txt", "\n".join(TEXTS)), "filter": True}, contexts) == TEXTS


def test_the_filter_gives_its_reasons():
    expected = {
        "a good query here": "",
        "A GOOD query here": "a duplicate",
        "two words": "under 3 words",
        "語語 語語 a b": "under 90% ASCII",
        "very long one": "not 4 to 140 tokens long",
        "So: you are a cook. Now bake": "overlaps a context or another genre's query",
        "you are a cookie": "",
        "is inside it": "overlaps a context or another genre's query",
        "his is inside": "",
    }
    lengths = [141 if "long" in text else 5 for text in expected]
    others = ["You are  a cook", "this is inside it too"]
    assert filter_reasons(list(expected), lengths, others) == list(expected.values())


@given(st.lists(st.integers(4, 100), min_size=1, max_size=6), st.integers(1, 15), st.integers(0, 99))
def test_matched_lengths_are_near_the_reference(reference, count, seed):
    lengths = list(range(1, 141)) * 15
    chosen = match_lengths(lengths, reference, count, seed)
    assert len(set(chosen)) == count
    assert all(any(abs(lengths[i] - r) <= max(5, 0.2 * r) for r in reference) for i in chosen)


@pytest.mark.parametrize("count", [4, 10, 60])
def test_a_sample_follows_the_whole_reference_in_any_order(count):
    lengths, reference = np.array([10, 100] * 100), [10] * 20 + [100] * 20
    chosen = match_lengths(lengths, reference, count, 0)
    assert lengths[chosen].mean() == 55
    assert match_lengths(lengths, reference[::-1], count, 0) == chosen


def test_length_matching_widens_and_then_gives_up():
    assert match_lengths([40], [10], 1, 0) == [0]
    with pytest.raises(InputError, match="near 10 tokens"):
        match_lengths([41], [10], 1, 0)


@given(st.lists(st.tuples(st.integers(1, 99), st.integers(0, 20)), min_size=1), st.integers(0, 99))
def test_folds_are_balanced_and_keep_groups_whole(queries, seed):
    lengths, groups = zip(*queries)
    dealt = set(zip(groups, deal_folds(lengths, list(map(str, groups)), seed)))
    sizes = [sum(fold == k for _, fold in dealt) for k in range(4)]
    assert len(dealt) == len(set(groups)) and max(sizes) - min(sizes) <= 1


def test_samples_folds_and_stored_downloads_are_those_of_the_first_release(tmp_path):
    """Stored answers are reused only if these stay as they are. The values were made by release 0.1.0."""
    for name in "ab":
        save(tmp_path, f"{name}.txt", "\n".join(f"{name}{n} {'word ' * (n * 7 % 30)}end" for n in range(40)))
    drawn = pools(
        tmp_path,
        first={"queries": "a.txt", "sample": 4},
        second={"queries": "b.txt", "sample": 8, "match_lengths": "first", "filter": True},
    )
    assert {name: [(query.id, query.fold) for query in pool] for name, pool in drawn.items()} == {
        "first": [("q8", 3), ("q19", 1), ("q33", 2), ("q40", 0)],
        "second": [("q6", 3), ("q7", 0), ("q21", 2), ("q23", 1), ("q29", 1), ("q30", 3), ("q36", 2), ("q40", 0)],
    }
    assert digest(Source(hub="a/b", column="ask", drop_duplicates=True).download) == "94ff667d99b2fbd49e2337b1"
