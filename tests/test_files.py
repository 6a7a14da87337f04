import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctxq_assets.inputs import tables
from ctxq_assets.inputs.battery import read_battery
from ctxq_assets.inputs.sampling import deal_folds, match_lengths, passing_filters
from ctxq_assets.inputs.tables import read_table
from ctxq_assets.study.load import load_study
from ctxq_resources.errors import InputError
from tests.support.lab import CONTEXTS

ROWS = [("007", "NA"), ("1.10", 'Say "hi", José;\nthen stop')]
CLEAN = 'id,query\n007,NA\n1.10,"Say ""hi"", José;\nthen stop"\n'
RECORDS = [{"id": name, "query": query} for name, query in ROWS]
SEMICOLONS = CLEAN.replace("id,", "id;").replace("007,", "007;").replace("10,", "10;")
SAVED = {
    "clean.csv": CLEAN.encode(),
    "windows.CSV": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old_mac.csv": CLEAN.replace("\n", "\r").encode(),
    "semicolons.csv": SEMICOLONS.encode(),
    "tabs.tsv": SEMICOLONS.replace(";", "\t", 3).encode(),
    "header.csv": CLEAN.replace("id,query", ' ID , "Query"').encode(),
    "blank_rows.csv": ("\n,\n" + CLEAN.replace("NA\n", "NA\n\n,\n") + "\n\n").encode(),
    "spare_columns.csv": CLEAN.replace("query\n", "query,,\n").replace("NA\n", "NA,,\n").encode(),
    "index.csv": pd.DataFrame(RECORDS).to_csv().encode(),
    "list.json": json.dumps(RECORDS, indent=1).encode("utf-8-sig"),
    "lines.jsonl": "\r\n\r\n".join(map(json.dumps, RECORDS)).replace('"1.10"', "1.10").encode(),
    "table.parquet": pd.DataFrame(RECORDS).to_parquet(),
}


def read(tmp_path, name, data, **options):
    (tmp_path / name).write_bytes(data)
    return [(row.text("id"), row.text("query")) for row in read_table(tmp_path / name, "query", **options)]


@pytest.mark.parametrize("name", SAVED)
def test_saved_forms_read_the_same(tmp_path, name):
    assert read(tmp_path, name, SAVED[name]) == ROWS


@pytest.mark.parametrize(
    ("name", "data"), [("one.csv", b"query\na, b; c\nnull\n"), ("lines.txt", b"a, b; c\r\n\r\nnull")]
)
def test_one_column_keeps_its_commas(tmp_path, name, data):
    assert read(tmp_path, name, data) == [("", "a, b; c"), ("", "null")]


def test_a_named_encoding_is_read(tmp_path):
    assert read(tmp_path, "q.csv", CLEAN.encode("cp1252"), encoding="cp1252") == ROWS


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("q.csv", f"My queries\n{CLEAN}".encode(), "row 1: the header is on row 2"),
        ("q.csv", CLEAN.encode("cp1252"), "row 3: the text is not UTF-8"),
        ("q.csv", CLEAN.encode("utf-16"), "row 1: the text is not UTF-8"),
        ("q.csv", b"id,question\n1,a\n", "row 1: the header has no `query`"),
        ("q.csv", b"id,query\n1,a, b\n", "row 2: more cells"),
        ("q.csv", b'id,query\n1,a\n2,"b\n3,c\n', "row 3: a double quote"),
        ("q.csv", b"query,Query\na,b\n", "appears twice"),
        ("q.csv", b"query,group\nwhy\nwhy so, really?\n", "row 3: more cells than the other rows"),
        ("q.csv", b"query\na\nquery\nb\n", "row 3: the header appears again"),
        ("q.txt", b"Question\nwhy\n", "row 1: this looks like a header"),
        ("q.txt", b'why\n"why so, really?"\n', "row 2: this looks like"),
        ("q.txt", b'{"query": "why"}\n', "row 1: this looks like"),
        ("q.txt", b"0\twhy\n1\thow\n", "row 1: this looks like"),
        ("q.jsonl", b'{"query": "a"}\n{"query": \n', "row 2: invalid JSON"),
        ("q.jsonl", b'{"query": ["a"]}', "row 1: `query` must be text"),
        ("q.jsonl", b'{"query": "\\ud800"}', "invalid Unicode"),
        ("q.xlsx", b"PK", "save it as"),
    ],
)
def test_ambiguous_files_are_refused_with_the_cause(tmp_path, name, data, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(tmp_path, name, data)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "q.csv").open("wb") as file:
        file.truncate(tables.LARGEST_FILE + 1)
    with pytest.raises(InputError, match="limit of 256 MB"):
        read_table(tmp_path / "q.csv", "query")


@pytest.mark.parametrize("name", ["c.csv", "c.parquet", "c.json"])
def test_contexts_read_the_same_from_any_format(tmp_path, name):
    frame = pd.DataFrame(CONTEXTS)
    as_text = frame.assign(messages=frame.messages.map(json.dumps, na_action="ignore"))
    data = {"c.csv": as_text.to_csv(sep=";", index=False).encode(), "c.parquet": frame.to_parquet()}
    (tmp_path / name).write_bytes(data.get(name) or json.dumps(CONTEXTS).encode())
    problems = []
    battery = read_battery(list(read_table(tmp_path / name, "family")), problems)
    assert not problems
    assert [(c.system, c.messages) for c in battery] == [(c.get("system", ""), c.get("messages", [])) for c in CONTEXTS]


def test_every_problem_is_reported_at_once_before_any_weights_load(lab, calls):
    lab.write_contexts(
        [
            *CONTEXTS,
            {"id": "cook", "family": "chat", "system": "x"},
            {"id": "twin", "family": "chat", "system": "You are a cook"},
            {"id": "odd", "family": "Chat", "system": "y"},
            {"id": "half", "family": "chat", "messages": [{"role": "user", "content": "a"}]},
            {"id": "huge", "family": "chat", "system": "word " * 200},
        ]
    )
    (lab.folder / "chat.csv").write_text("id,query\n1,a\n1,b\n3,A\n4,\n5,c\n6,d\n")
    (lab.folder / "tasks.csv").write_text("query\nd\n")
    lab.edit(
        readout={"layers": [3]}, genres={"tasks": {"queries": "tasks.csv", "train_on": "chat"}, "lost": "lost.csv"}
    )
    with pytest.raises(InputError) as caught:
        lab.build()
    for expected in [
        "layer 3 is out of range",
        "contexts.jsonl, row 8: the id `cook`",
        "contexts.jsonl, row 9: `twin` gives the same prompt",
        "contexts.jsonl, row 10: the family `Chat`",
        "contexts.jsonl, row 11: `messages` must alternate",
        "pass the model's window of 512",
        "chat.csv, row 3: the id `1`",
        "chat.csv, row 4: this query is also at",
        "chat.csv, row 5: the query is blank",
        "tasks.csv, row 2: this query is also at",
        "genre `tasks` needs 2 queries",
        "lost.csv: No such file",
    ]:
        assert expected in str(caught.value)
    assert not calls


@pytest.mark.parametrize(
    ("contexts", "message"),
    [
        (CONTEXTS[:4], "needs 3 families"),
        ([*CONTEXTS, {"id": "a", "family": "b", "sytem": "c"}], "unknown column `sytem`"),
    ],
)
def test_a_bad_battery_is_refused(lab, contexts, message):
    lab.write_contexts(contexts)
    with pytest.raises(InputError, match=message):
        lab.build()


STUDY = "model: m\ncontexts: c.csv\ngenres:\n  no: {queries: q.csv}\n"


def test_a_study_file_as_people_type_it(tmp_path):
    text = f"{STUDY}rounds:\ndefault_context: 007\nreadout:\n  selection: 1e3\n  layers: 4\n"
    (tmp_path / "s.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    study = load_study(tmp_path / "s.yaml")
    assert (list(study.genres), study.default_context, study.readout.selection) == (["no"], "007", 1000)
    assert study.layers(30) == ([4, 20], 20)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("readout:\n  rnak: 3", "line 6: readout.rnak: unknown key. Did you mean `rank`"),
        ("rank: 3", "line 5: rank: unknown key. Is it indented"),
        ("model: n", "line 5: `model` appears twice"),
        ("readout:\n\trank: 3", "line 6"),
        ("readout: {selection: best}", "must be nested, press"),
        ("  b: {queries: q.csv, train_on: c}", "line 5: genres.b.train_on"),
        ("rounds: {a: {parent: b}, b: {parent: a}}", "descends from this one"),
        ("rounds: {pooled: {selection: 1}}", "built in"),
        ("rounds: {a: {arms: [arm_ful]}}", "`arm_ful` is not one of"),
        ("rounds: {a: {summary: {skip: 1}}}", "`skip` needs `pool: mean`"),
        ("rounds: {a: {contrasts: {c: arm_full * 2}}}", "not a difference of arms"),
        (
            "rounds: {a: {generation: {max_tokens: 2}, contrasts: {c: arm_full - parent/arm_full}}}",
            "share their targets",
        ),
        ("gce: {project: ab, region: us-east4, bucket: bb, token_secret: hf_abc}", "never hold the token$"),
    ],
)
def test_a_bad_study_file_names_its_line(tmp_path, more, message):
    (tmp_path / "s.yaml").write_text(STUDY + more)
    with pytest.raises(InputError, match=message):
        load_study(tmp_path / "s.yaml")


def test_corpus_filters():
    texts = [
        "a good query here",
        "A GOOD query here",
        "two words",
        "語語 語語 a b",
        "very long one",
        "holds the cook text",
        "is inside it",
    ]
    assert passing_filters(texts, [5, 5, 5, 5, 141, 5, 5], ["the cook", "this is inside it too"]) == [0]


@given(st.lists(st.integers(4, 100), min_size=1, max_size=6), st.integers(1, 15), st.integers(0, 99))
def test_matched_lengths_follow_the_reference(reference, count, seed):
    lengths = list(range(1, 141)) * 15
    chosen = match_lengths(lengths, reference, count, seed)
    assert len(set(chosen)) == count
    assert all(any(abs(lengths[i] - r) <= max(5, 0.2 * r) for r in reference) for i in chosen)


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
