"""Each format of table, as people save it."""

import csv
import datetime
import io
import json

import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ctxq_assets.inputs.tables import read_table, workbook
from ctxq_resources import text
from ctxq_resources.errors import InputError
from tests.support.files import json_lines, save

ROWS = [("007", "NA"), ("1.10", 'Say "hi", José;\nthen stop')]
CLEAN = 'id,query\n007,NA\n1.10,"Say ""hi"", José;\nthen stop"\n'
RECORDS = [{"id": name, "query": query} for name, query in ROWS]
SEMICOLONS = CLEAN.replace("id,", "id;").replace("007,", "007;").replace("10,", "10;")


def xlsx(*, merged=(), hidden=(), **sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
    book.save(file)
    return file.getvalue()


SHEET = [("id", "query"), *ROWS]
SAVED = {
    "clean.csv": CLEAN,
    "windows.CSV": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old_mac.csv": CLEAN.replace("\n", "\r"),
    "semicolons.csv": SEMICOLONS,
    "hint.csv": ("sep=;\r\n" + SEMICOLONS).encode("utf-8-sig"),
    "hint_of_a_bar.csv": '"sep=|"\n' + SEMICOLONS.replace(";", "|", 3),
    "tabs.tsv": SEMICOLONS.replace(";", "\t", 3),
    "header.csv": CLEAN.replace("id,query", ' ID , "Query"'),
    "padded.csv": CLEAN.replace("007,", "007, ").replace("10,", "10,  "),
    "blank_rows.csv": "\n,\n" + CLEAN.replace("NA\n", "NA\n\n,\n") + "\n\n",
    "spare_columns.csv": CLEAN.replace("query\n", "query,,\n").replace("NA\n", "NA,,\n"),
    "trailing_separator.csv": CLEAN.replace("NA\n", "NA,\n"),
    "index.csv": pd.DataFrame(RECORDS).to_csv(),
    "list.json": json.dumps(RECORDS, indent=1).encode("utf-8-sig"),
    "inside.json": json.dumps({"version": 1, "tags": ["a"], "items": RECORDS}, indent=1),
    "jq.json": "\n".join(json.dumps(record, indent=1) for record in RECORDS),
    "lines.jsonl": "\r\n\r\n".join(map(json.dumps, RECORDS)).replace('"1.10"', "1.10"),
    "table.parquet": pd.DataFrame(RECORDS).to_parquet(),
    "book.xlsx": xlsx(data=SHEET),
    "offset.xlsx": xlsx(data=[(), *((None, *row) for row in SHEET)]),
    "second_sheet.xlsx": xlsx(notes=[("Read me",)], old=[("query",), ("x",)], data=SHEET, hidden=["old"]),
}


def read(folder, name, data, **options):
    rows = read_table(folder / save(folder, name, data), "query", **options)
    return [(row.text("id"), row.prompt_text("query")) for row in rows]


@pytest.mark.parametrize("name", SAVED)
def test_saved_forms_read_the_same(tmp_path, name):
    assert read(tmp_path, name, SAVED[name]) == ROWS


@pytest.mark.parametrize(("name", "data"), [("one.csv", "query\na, b; c\nnull\n"), ("q.txt", "a, b; c\r\n\r\nnull")])
def test_one_column_keeps_its_commas(tmp_path, name, data):
    assert read(tmp_path, name, data) == [("", "a, b; c"), ("", "null")]


def test_a_named_encoding_is_read(tmp_path):
    assert read(tmp_path, "q.csv", CLEAN.encode("cp1252"), encoding="cp1252") == ROWS


@pytest.mark.parametrize(
    ("name", "data", "part"),
    [
        ("q.json", json.dumps({"train": [{"query": "x"}], "test": RECORDS}), "test"),
        ("q.json", json.dumps({"data": {"test": RECORDS}}), "data.test"),
        ("q.json", json.dumps({"v1.0": RECORDS, "v0.9": [{}]}), "v1.0"),
        ("q.json", json.dumps(dict(ROWS)), "."),
        ("q.json", json.dumps({"all": {name: {"query": query} for name, query in ROWS}}), "all"),
        ("q.xlsx", xlsx(train=[("query",), ("x",)], test=SHEET), "test"),
    ],
    ids=range(6),
)
def test_rows_names_the_part_of_a_file(tmp_path, name, data, part):
    assert read(tmp_path, name, data, part=part) == ROWS
    with pytest.raises(InputError, match="`rows"):
        read(tmp_path, name, data)
    with pytest.raises(InputError, match="`other`"):
        read(tmp_path, name, data, part="other")


EXACT = ["  two spaces", "a line\n", "windows\r\nends\r\n", "\ttab\u00a0"]


def test_json_and_parquet_keep_text_exactly_and_typed_formats_trim_it(tmp_path):
    frame = pd.DataFrame({"id": [" a", "b ", "c", "d"], "query": EXACT})
    exact, trimmed = list(zip("abcd", EXACT)), list(zip("abcd", ["two spaces", "a line", "windows\nends", "tab"]))
    assert read(tmp_path, "q.jsonl", json_lines(frame.to_dict("records"))) == exact
    assert read(tmp_path, "q.parquet", frame.to_parquet()) == exact
    assert read(tmp_path, "q.csv", frame.to_csv(index=False)) == trimmed


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(st.lists(st.text(' ,;\t"\r\nNAa', max_size=6), min_size=1, max_size=4), st.sampled_from(",;\t"), st.booleans())
def test_what_a_csv_writer_writes_comes_back_verbatim(tmp_path, texts, separator, text_first):
    file, step = io.StringIO(newline=""), -1 if text_first else 1
    rows = [["id", "group", "query"], *([f"i{number}", "g", text] for number, text in enumerate(texts))]
    csv.writer(file, delimiter=separator).writerows(row[::step] for row in rows)
    table = read_table(tmp_path / save(tmp_path, "q.csv", file.getvalue()), "query")
    assert [row.verbatim("query") for row in table] == texts


def test_a_merged_cell_fills_its_rows_and_whole_numbers_have_no_point(tmp_path):
    data = xlsx(data=[("id", "group", "query"), (1.0, "a", "x"), (2, None, "y"), (3, None, "z")], merged=["B2:B3"])
    rows = read_table(tmp_path / save(tmp_path, "q.xlsx", data), "query")
    assert [(row.text("id"), row.text("group")) for row in rows] == [("1", "a"), ("2", "a"), ("3", "")]


def test_an_unreadable_cell_matters_only_where_it_is_read(tmp_path):
    data = xlsx(data=[("id", "query", "added", "length"), ("a", "x", datetime.date(2020, 1, 2), "=LEN(B2)")])
    assert read(tmp_path, "q.xlsx", data) == [("a", "x")]


REFUSED = [
    ("q.csv", f"My queries\n{CLEAN}", "row 1: there is no `query` column.*a title"),
    ("q.csv", CLEAN.encode("cp1252"), "row 3: the text is not UTF-8"),
    ("q.csv", CLEAN.encode("utf-16"), "row 1: the text is not UTF-8"),
    ("q.csv", "id,question\n1,a\n", "row 1: there is no `query` column, only `id`, `question`"),
    ("q.csv", "sep=;\nid;query\n\n1;a;b\n", "row 4: more cells"),
    ("q.csv", "id,query\n1,a, b\n", "row 2: more cells"),
    ("q.csv", 'id,query\n1,a\n2,"b\n3,c\n', "row 3: a double quote"),
    ("q.csv", 'id,query\n1,"b\n2,c\n3,"d"\n', "row 2: a double quote"),
    ("q.csv", 'id,query\n1,"Hi" she said\n', "row 2: a double quote"),
    ("q.csv", "query,Query\na,b\n", "appears twice"),
    ("q.csv", "query,group\nwhy\nwhy so, really?\n", "row 3: more cells than the other rows"),
    ("q.csv", "query\na\nquery\nb\n", "row 3: the header appears again"),
    ("q.txt", "Question\nwhy\n", "row 1: this looks like a header"),
    ("q.txt", 'why\n"why so, really?"\n', "row 2: this looks like"),
    ("q.txt", '{"query": "why"}\n', "row 1: this looks like"),
    ("q.txt", '[\n "why"\n]\n', "row 1: this looks like"),
    ("q.txt", "0\twhy\n1\thow\n", "row 1: this looks like"),
    ("q.jsonl", '{"query": "a"}\n{"query": "b"\n{"query": "c"}\n', "row 2: invalid JSON"),
    ("q.json", '[\n{"query": "a"},\n{"query" "b"}]', "row 3: invalid JSON"),
    ("q.json", pd.DataFrame(RECORDS).to_json(), 'orient="records"'),
    ("q.jsonl", '{"query": "a", "query": "b"}', "row 1: an object has one key twice"),
    ("q.jsonl", '{"query": "a", "Query": "b"}', "row 1: two columns differ only in case"),
    ("q.jsonl", '{"query": "\\ud800"}', "invalid Unicode"),
    ("q.xlsx", b"PK", "as a workbook"),
    ("q.xlsx", xlsx(data=[("Queries of mine",), *SHEET]), "row 1: there is no `query` column"),
    ("q.xlsx", xlsx(data=[*SHEET, ("a", "=1+1")]), "row 4: `query` is a formula that was never calculated"),
    ("q.xlsx", xlsx(data=[*SHEET, ("a", "#NAME?")]), "row 4: `query` holds the error #NAME"),
    ("q.xlsx", xlsx(data=[*SHEET, (datetime.date(2020, 1, 2), "a")]), "row 4: `id` holds a date"),
    ("q.xls", b"x", "save it as"),
]


@pytest.mark.parametrize(("name", "data", "message"), REFUSED, ids=[f"{name} {text}" for name, _, text in REFUSED])
def test_ambiguous_files_are_refused_with_the_cause(tmp_path, name, data, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(tmp_path, name, data)


def test_a_file_past_a_limit_is_refused_unread(tmp_path, monkeypatch):
    with (tmp_path / "q.csv").open("wb") as file:
        file.truncate(text.LARGEST_FILE + 1)
    with pytest.raises(InputError, match="limit of 256 MB"):
        read_table(tmp_path / "q.csv", "query")
    with pytest.raises(InputError, match="spans A1:XFD200"):
        read(tmp_path, "q.xlsx", xlsx(data=[*SHEET, *[()] * 196, {"XFD": "stray"}]))
    monkeypatch.setattr(workbook, "LARGEST_WORKBOOK", 1000)
    with pytest.raises(InputError, match="unpacks to more than"):
        read(tmp_path, "q.xlsx", SAVED["book.xlsx"])
