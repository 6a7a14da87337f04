"""A study's files, checked together with its model's tokenizer."""

import pytest

from ctxq_resources.errors import InputError
from tests.support.files import only_problem
from tests.support.lab import CONTEXTS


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


def test_a_refused_row_is_not_also_a_fault_of_what_refers_to_it(lab):
    lab.write_contexts([c | {"system": {}} if c["id"] == "cook" else c for c in CONTEXTS])
    (lab.folder / "answers.csv").write_text("context_id,query_id,text\ncook,q0,a\n")
    lab.edit(default_context="cook", genres={"chat": {"queries": "chat.csv", "completions": "answers.csv"}})
    assert "row 3: `system` must be text" in only_problem(lab.build, "prompts")


def test_a_prompt_past_the_window_is_one_error_in_all_genres(lab):
    lab.write_contexts([*CONTEXTS, {"id": "huge", "family": "chat", "system": "word " * 200}])
    assert "contexts.jsonl, row 8 with" in only_problem(lab.with_transfer().build, "prompts")


def test_one_prompt_has_one_imported_answer(lab):
    lab.write_contexts([*CONTEXTS, {"id": "twin", "family": "persona", "system": "You are a cook"}])
    lab.edit(genres={"chat": {"queries": "chat.csv", "completions": "answers.csv"}})
    rows = "context_id,query_id,text\ncook,q0,a\ntwin,q0,a\n"
    (lab.folder / "answers.csv").write_text(rows + "cook,q1,a\ntwin,q1,b\n")
    assert "row 5: this cell has the same prompt as the one at" in only_problem(lab.build, "prompts")
    (lab.folder / "answers.csv").write_text(rows)
    assert "prompts/parent/chat" in lab.build("prompts")


def test_other_columns_reach_the_contexts_table(lab):
    more = {"Sub Label": "x", "tokens": 7, "genre": "y", 'a"; DROP TABLE contexts; --': {"b": [0.5]}, "": "z"}
    lab.write_contexts([context | more if context["id"] == "cook" else context for context in CONTEXTS])
    lab.build("prompts")
    cook = lab.results.table("contexts", sub_label="x").iloc[0]
    assert cook.context_id == "cook" and cook.tokens > 7
    assert cook.iloc[6:].to_dict() == {
        "file_": "z",
        'a";_drop_table_contexts;_--': '{"b": [0.5]}',
        "file_genre": "y",
        "sub_label": "x",
        "file_tokens": "7",
    }
    assert lab.results.table("contexts").sub_label.isna().sum() == len(CONTEXTS) - 1
