"""Completions that a user brings, as rows of a table."""

from types import SimpleNamespace

import pandas as pd
import pytest

from ctxq_assets.inputs.imported_answers import Cell, completion_rows, read_answer
from ctxq_assets.inputs.problems import RowError
from ctxq_assets.inputs.sources import Reader
from ctxq_assets.study.sources import Source
from tests.support.files import json_lines, save

MODEL = SimpleNamespace(vocabulary=256)
TEXTS = [" Water.", "  No, thanks.\n", "a\r\nb\r\n", "None"]
RECORDS = [{"context_id": "cook", "query_id": f"q{number}", "text": text} for number, text in enumerate(TEXTS)]
FRAME = pd.DataFrame(RECORDS)
SAVED = {
    "a.jsonl": json_lines(RECORDS),
    "a.csv": FRAME.to_csv(index=False),
    "text_first.tsv": FRAME[["text", "query_id", "context_id"]].to_csv(index=False, sep="\t"),
    "padded.csv": 'context_id, query_id, text\ncook, q0,  Water.\ncook, q1, "  No, thanks.\n"\n'
    'cook, q2, "a\r\nb\r\n"\ncook, q3, None\n',
    "from_r.csv": FRAME.assign(token_ids=None, sample=None).to_csv(na_rep="NA"),
}


def answers(folder, name, data, **options):
    rows = completion_rows(Reader(folder, None), Source(file=save(folder, name, data), **options))
    return {Cell.of(row): bytes(read_answer(row, MODEL, lambda text: list(text.encode()))).decode() for row in rows}


@pytest.mark.parametrize("name", SAVED)
def test_an_answer_keeps_its_outer_spaces_and_line_ends(tmp_path, name):
    assert answers(tmp_path, name, SAVED[name]) == {Cell("cook", f"q{n}", 0): text for n, text in enumerate(TEXTS)}


def test_other_names_samples_and_token_ids(tmp_path):
    rows = 'who,query_id,sample,reply,token_ids\ncook,q0,1.0,a,\ncook,q0,2,ignored,"[98, 2, 99]"\ncook,q1,,,[]\n'
    found = answers(tmp_path, "a.csv", rows, column="reply", columns={"context_id": "who"})
    assert found == {Cell("cook", "q0", 1): "a", Cell("cook", "q0", 2): "b\x02c", Cell("cook", "q1", 0): ""}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("cook,q0,0,,", "the completion is blank"),
        ('cook,q0,0," \n",', "the completion is blank"),
        ("cook,q0,0,NA,NA", "`text` is NA"),
        ("cook,q0,-1,a,", "`sample` must be a whole number"),
        ("cook,q0,0,a,[256]", "integers under 256"),
        ("cook,,0,a,", "`query_id` is blank"),
    ],
)
def test_a_bad_row_is_refused(tmp_path, row, message):
    with pytest.raises(RowError, match=f"a.csv, row 2: .*{message}"):
        answers(tmp_path, "a.csv", f"context_id,query_id,sample,text,token_ids\n{row}\n")
