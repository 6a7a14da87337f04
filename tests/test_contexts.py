"""Batteries, in the forms in which they are published and typed."""

import json

import pandas as pd
import pytest

from tests.support.files import battery, exchange, json_lines, only_problem, save
from tests.test_tables import xlsx

CHATS = [("Be brief.", []), (" You cook.\n", exchange("why ", " because")), ("", exchange("hi", "hello") * 2)]
RECORDS = [{"system": system, "messages": messages} for system, messages in CHATS]
SHAREGPT_ROLES = {"system": "system", "user": "human", "assistant": "gpt"}


def whole(system, messages, role="system"):
    return [{"role": role, "content": system}, *messages] if system else messages


def in_parts(message):
    parts = [{"type": "text", "text": text} for text in (message["content"][:2], message["content"][2:])]
    return message | {"content": parts}


def sharegpt(messages):
    return [{"from": SHAREGPT_ROLES[message["role"]], "value": message["content"]} for message in messages]


FORMS = {
    "keys.jsonl": json_lines(RECORDS),
    "openai.jsonl": json_lines({"messages": whole(*chat)} for chat in CHATS),
    "developer.jsonl": json_lines({"messages": whole(*chat, role="developer")} for chat in CHATS),
    "parts.jsonl": json_lines({"messages": list(map(in_parts, whole(*chat)))} for chat in CHATS),
    "bare.jsonl": json_lines(whole(*chat) for chat in CHATS),
    "bare.json": json.dumps([whole(*chat) for chat in CHATS]),
    "sharegpt.json": json.dumps([{"conversations": sharegpt(whole(*chat))} for chat in CHATS]),
    "llama_factory.json": json.dumps([{"conversations": sharegpt(m), "system": s} for s, m in CHATS]),
    "inside.json": json.dumps({"meta": {"tags": [{}]}, "instances": RECORDS}),
    "table.parquet": pd.DataFrame(RECORDS).to_parquet(),
    "one_column.csv": pd.DataFrame({"messages": [json.dumps(whole(*chat)) for chat in CHATS]}).to_csv(index=False),
    "book.xlsx": xlsx(data=[("Conversations",), *((json.dumps(sharegpt(whole(*chat))),) for chat in CHATS)]),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_same_contexts_each_its_own_family(tmp_path, name):
    contexts = battery(tmp_path, save(tmp_path, name, FORMS[name]))
    assert [(context.system, context.messages) for context in contexts] == CHATS
    assert [(context.id, context.family, context.carried) for context in contexts] == [
        (name, name, {}) for name in ("c1", "c2", "c3")
    ]


def test_plain_lines_are_system_prompts_and_numbers_run_on_across_sources(tmp_path):
    sources = save(tmp_path, "a.txt", "Be brief, please. \r\n\r\nBe kind."), save(tmp_path, "b.json", '["", "Rhyme."]')
    found = [(context.id, context.system) for context in battery(tmp_path, *sources)]
    assert found == [("c1", "Be brief, please."), ("c2", "Be kind."), ("c3", ""), ("c4", "Rhyme.")]


def test_rows_and_columns_give_other_names_and_the_rest_is_carried(tmp_path):
    records = [
        {"id": 9, "name": f"n{i}", "kind": f"k{i}", "System Prompt": s or None, "prefix": m, "meta": {"p": 0.5}}
        for i, (s, m) in enumerate(CHATS)
    ]
    name = save(tmp_path, "b.json", json.dumps({"instances": records, "others": [{}]}))
    columns = {"id": "name", "family": "kind", "system": "System Prompt", "messages": "prefix"}
    contexts = battery(tmp_path, {"file": name, "rows": "instances", "columns": columns})
    assert [(context.system, context.messages) for context in contexts] == CHATS
    assert (contexts[1].id, contexts[1].family) == ("n1", "k1")
    assert contexts[1].carried == {"file_id": "9", "meta": '{"p": 0.5}'}
    misspelt = {"file": name, "rows": "instances", "columns": columns | {"family": "knid"}}
    assert "no `knid` column" in only_problem(battery, tmp_path, misspelt)


def test_column_names_the_system_prompt_or_the_turns(tmp_path):
    name = save(tmp_path, "p.csv", "act,prompt\nCook,You cook.\nPoet,You rhyme.\nJudge,You judge.\n")
    assert "no `system` or `messages` column, only `act`, `prompt`" in only_problem(battery, tmp_path, name)
    context = battery(tmp_path, {"file": name, "column": "prompt"})[1]
    assert (context.system, context.carried) == ("You rhyme.", {"act": "Poet"})
    name = save(tmp_path, "c.csv", FORMS["one_column.csv"].replace("messages", "chat"))
    assert [(c.system, c.messages) for c in battery(tmp_path, {"file": name, "column": "chat"})] == CHATS


@pytest.mark.parametrize(
    ("extra", "key"),
    [
        ({"sytem": "x"}, "system"),
        ({"systemPrompt": "x", "messages": exchange("a", "b")}, "system"),
        ({"instructions": "x"}, "system"),
        ({"mesages": "x"}, "messages"),
        ({"system": "x", "history": exchange("a", "b")}, "messages"),
        ({"system": "x", "messages": [], "history": [["a", "b"]]}, "messages"),
        ({"system": "x", "famly": "a"}, "family"),
    ],
)
def test_a_column_that_looks_like_a_key_is_refused_until_the_study_says_what_it_is(tmp_path, extra, key):
    name = save(tmp_path, "c.jsonl", json_lines([*RECORDS, extra, extra]))
    assert f"row 4: is the column `{list(extra)[-1 if key != 'system' else 0].lower()}` meant to be `{key}`" in (
        only_problem(battery, tmp_path, name)
    )
    assert battery(tmp_path, {"file": name, "columns": {key: None}, "drop_duplicates": True})


def test_a_column_beside_the_key_that_it_resembles_is_carried(tmp_path):
    rows = "family,subfamily,system,system_tokens\na,x,,0\nb,y,Cook.,2\nc,z,Rhyme.,2\n"
    assert battery(tmp_path, save(tmp_path, "c.csv", rows))[0].carried == {"subfamily": "x", "system_tokens": "0"}


@pytest.mark.parametrize("mark", ["NA", "N/A", "#N/A", "nan", "NULL", "None", "<NA>", " NA"])
def test_a_bare_mark_of_no_value_is_no_system_prompt(tmp_path, mark):
    rows = f'id,family,system,messages\nNA,none,{mark},{mark}\nb,"NA","NA",{mark}\nc,c,Cook.,\n'
    found = [
        (c.id, c.family, c.system) for c in battery(tmp_path, save(tmp_path, "c.csv", rows.replace(",NA\n", ",\n")))
    ]
    assert found == [("NA", "none", ""), ("b", "NA", "NA"), ("c", "c", "Cook.")]


def test_a_bare_na_is_no_family(tmp_path):
    rows = "family,system\nNA,a\nNA,b\nNA,c\n"
    assert [context.family for context in battery(tmp_path, save(tmp_path, "c.csv", rows))] == ["c1", "c2", "c3"]
    assert "row 2: `family` is NA" in only_problem(battery, tmp_path, save(tmp_path, "c.csv", rows + "x,d\n"))


def test_two_encodings_of_an_accent_are_one_family(tmp_path):
    rows = "family,system\ncafé,a\ncafe\u0301,b\nx,c\ny,d\n"
    assert [context.family for context in battery(tmp_path, save(tmp_path, "c.csv", rows))][:2] == ["café"] * 2


def test_duplicates_are_refused_once_or_dropped(tmp_path):
    name = save(tmp_path, "c.txt", "a\nb\na\nc\nb\n")
    assert "row 3: `c3` gives the same prompt as `c1`" in only_problem(battery, tmp_path, name)
    assert [context.id for context in battery(tmp_path, {"file": name, "drop_duplicates": True})] == ["c1", "c2", "c4"]


IMAGE = [{"type": "image_url", "image_url": {"url": "a.png"}}]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"messages": exchange(IMAGE, "a cat")}, "part of type `image_url`"),
        ({"messages": [*exchange("a", "b"), {"role": "tool", "content": "c"}]}, "the role `tool`"),
        ({"messages": [{"role": "assistant", "content": "a", "tool_calls": [{}]}]}, "calls a tool"),
        ({"messages": exchange("a", "b")[:1]}, "end with the assistant"),
        ({"messages": exchange("a", "b")[::-1]}, "turn 1 is the assistant's"),
        ({"messages": exchange("a", " ")}, "a message is blank"),
        ({"messages": ["a", "b"]}, "must be a list like"),
        ({"messages": whole("a", []), "system": "b"}, "two different system prompts"),
        ({"system": ["a", "b"]}, "must be text"),
    ],
)
def test_one_cause_in_many_rows_is_one_error(tmp_path, record, message):
    problem = only_problem(battery, tmp_path, save(tmp_path, "c.jsonl", json_lines([record] * 9)))
    assert "c.jsonl, row 1: " in problem and message in problem
    assert problem.endswith("(likewise row 2, row 3, row 4, row 5, row 6 and 3 more)")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("id,family,system\na,x,1\nb,,2\nc,z,3\n", "row 3: `family` is blank"),
        ("id,system\na,1\n,2\nc,3\n", "row 3: `id` is blank"),
        ("id,system\na,1\nb,2\nc,3\nb,2\n", "row 5: the id `b` is also at"),
        ("family,system\nx,1\nX,2\ny,3\n", "row 3: the family `X` is spelt `x`"),
        ("family,system\nx,1\nx,2\n", "c.csv: a study needs"),
        ("system\n" + "".join(f"s{number}\n" for number in range(2001)), "at most 2,000 contexts"),
    ],
    ids=range(6),
)
def test_a_bad_battery_is_refused(tmp_path, rows, message):
    assert message in only_problem(battery, tmp_path, save(tmp_path, "c.csv", rows))


def test_a_context_with_no_family_does_not_join_one_by_its_id(tmp_path):
    sources = save(tmp_path, "a.csv", "family,system\nx,1\ny,2\n"), save(tmp_path, "b.csv", "id,system\nx,3\n")
    assert "b.csv, row 2: with no `family`, `x` is its own" in only_problem(battery, tmp_path, *sources)
