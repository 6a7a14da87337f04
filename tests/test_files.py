"""A study's files, checked together with its model's tokenizer."""

import pytest

from ctxq_resources.errors import InputError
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
