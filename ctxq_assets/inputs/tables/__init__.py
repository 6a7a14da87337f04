"""Rows from a user's file, as people save them. Each row knows where it came from."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ctxq_assets.inputs.tables.delimited import delimited_rows
from ctxq_assets.inputs.tables.json_file import json_rows
from ctxq_assets.inputs.tables.lines import line_rows
from ctxq_assets.inputs.tables.parquet import parquet_rows
from ctxq_assets.inputs.tables.row import Row, column_name, no_such_column
from ctxq_assets.inputs.tables.workbook import workbook_rows
from ctxq_resources.errors import InputError
from ctxq_resources.text import UTF_8, read_text

__all__ = ["Row", "column_name", "read_rows", "read_table", "read_text", "with_column"]

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")


def read_table(path: Path, column: str, encoding: str = UTF_8, part: str | None = None) -> Iterator[Row]:
    """Return the rows of a file that are not blank. Each must have `column`."""
    return with_column(read_rows(path, [column], encoding, part), column)


def read_rows(path: Path, columns: Sequence[str], encoding: str = UTF_8, part: str | None = None) -> Iterator[Row]:
    """Return the rows of a file, in the format that its suffix names.

    A header must have one of `columns`. Plain lines and bare JSON values fill the first of them.
    `part` is the list in a JSON object, or the sheet of a workbook, that holds the rows.
    """
    suffix = path.suffix.lower()
    if suffix in JSON_SUFFIXES:
        return json_rows(path, read_text(path, encoding), columns, part)
    if suffix in WORKBOOK_SUFFIXES:
        return workbook_rows(path, columns, part)
    if part is not None:
        raise InputError(f"{path}: `rows` names a list in a JSON file or a sheet of a workbook, and this is neither")
    if suffix in (".csv", ".tsv"):
        return delimited_rows(path, read_text(path, encoding, keep_line_ends=True), columns)
    if suffix == ".parquet":
        return parquet_rows(path)
    if suffix in (".txt", ""):
        return line_rows(path, read_text(path, encoding), columns[0])
    raise InputError(f"{path}: save it as .csv, .tsv, .xlsx, .json, .jsonl, .parquet or .txt")


def with_column(rows: Iterable[Row], column: str) -> Iterator[Row]:
    """Drop the blank rows, and refuse any other that lacks `column`."""
    for row in rows:
        if row.blank:
            continue
        if column not in row.values:
            raise no_such_column(row.where, [column], row.values)
        yield row
