"""Rows from a user's file, as people save them. Each row knows where it came from."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ctxq_resources.errors import InputError

LARGEST_FILE = 2**28
LONGEST_TEXT = 2**20
DELIMITERS = ",;\t"
RESERVED = "\x00\ufdd0\ufdd1"  # the last two stand in for control tokens while a template renders


@dataclass(frozen=True)
class Row:
    where: str
    values: dict[str, Any]  # by column, in lower case

    @classmethod
    def of(cls, where: str, values: Mapping[Any, Any]) -> "Row":
        return cls(where, {column_name(str(key)): value for key, value in values.items()})

    def text(self, *columns: str) -> str:
        """The first of these columns that the row has; empty if none."""
        column = next((name for name in columns if name in self.values), columns[0])
        return clean_text(self.values.get(column), f"{self.where}: `{column}`")

    def nested(self, column: str) -> Any:
        """A list, which a CSV cell holds as JSON."""
        value = self.values.get(column)
        try:
            return json.loads(value.strip() or "null") if isinstance(value, str) else value
        except (ValueError, RecursionError) as error:
            raise InputError(f"{self.where}: `{column}` is not valid JSON ({error})") from None


def clean_text(value: Any, what: str) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise InputError(f"{what} must be text, not {type(value).__name__}")
    text = str(value).replace("\r\n", "\n").strip()
    if len(text) > LONGEST_TEXT:
        raise InputError(f"{what} is over the limit of {LONGEST_TEXT:,} characters")
    if any(char in text for char in RESERVED) or text.encode(errors="replace").decode() != text:
        raise InputError(f"{what} holds a NUL or an invalid Unicode character")
    return text


def column_name(name: str) -> str:
    return "_".join(name.lower().split())


def read_text(path: Path, encoding: str = "utf-8-sig", largest: int = LARGEST_FILE) -> str:
    remedy = "Save it as UTF-8, or name its encoding in the study, as in {file: ..., encoding: cp1252}"
    try:
        if path.stat().st_size > largest:
            raise InputError(f"{path} is over the limit of {largest >> 20} MB")
        text = path.read_text(encoding)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except LookupError:
        raise InputError(f"{path}: `{encoding}` is not an encoding") from None
    except UnicodeDecodeError as error:
        row = error.object[: error.start].count(b"\n") + 1
        raise InputError(f"{path}, row {row}: the text is not {error.encoding.upper()}. {remedy}") from None
    if "\x00" in text:
        raise InputError(f"{path}, row 1: the file holds NUL bytes, as UTF-16 does. {remedy}")
    return text.removeprefix("\ufeff")


def read_table(path: Path, column: str, encoding: str = "utf-8-sig") -> Iterator[Row]:
    """`column` must be there. It is also the column that plain lines and bare strings fill."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        rows = _parquet(path)
    elif suffix in (".csv", ".tsv"):
        rows = _delimited(path, read_text(path, encoding), column)
    elif suffix in (".json", ".jsonl", ".ndjson"):
        rows = _json(path, read_text(path, encoding), column)
    elif suffix in (".txt", ""):
        rows = _lines(path, read_text(path, encoding), column)
    else:
        raise InputError(f"{path}: save it as .csv, .tsv, .json, .jsonl, .parquet or .txt")
    return with_column(rows, column)


def with_column(rows: Iterable[Row], column: str) -> Iterator[Row]:
    """Drops blank rows."""
    for row in rows:
        if any(value is not None and str(value).strip() for value in row.values.values()):
            if column not in row.values:
                raise InputError(f"{row.where}: there is no `{column}`, only {', '.join(row.values)}")
            yield row


def _lines(path: Path, text: str, column: str) -> Iterator[Row]:
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if lines and column in map(column_name, lines[0][1].replace(",", "\t").split("\t")[:2]):
        raise InputError(
            f"{path}, row {lines[0][0]}: this looks like a header. Delete it, or name the file .csv or .tsv"
        )
    return (Row(f"{path}, row {number}", {column: line}) for number, line in lines)


def _json(path: Path, text: str, column: str) -> Iterator[Row]:
    def parse(piece: str, first_row: int) -> Any:
        def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            if len({column_name(key) for key, _ in pairs}) < len(pairs):
                raise InputError(f"{path}, row {first_row}: an object has one key twice")
            return dict(pairs)

        try:  # numbers with a point stay as typed, since they may be ids
            return json.loads(piece, parse_float=str, object_pairs_hook=unique)
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, row {first_row + error.lineno - 1}: invalid JSON ({error.msg})") from None
        except RecursionError:
            raise InputError(f"{path}, row {first_row}: the JSON is nested too deeply") from None

    if text.lstrip().startswith("["):
        items = ((f"item {number}", item) for number, item in enumerate(parse(text, 1), 1))
    elif text.lstrip().partition("\n")[0].strip() == "{":
        raise InputError(f"{path}, row 1: expected a JSON list, or one whole object on each line")
    else:
        items = ((f"row {n}", parse(line, n)) for n, line in enumerate(text.split("\n"), 1) if line.strip())
    return (Row.of(f"{path}, {where}", item if isinstance(item, dict) else {column: item}) for where, item in items)


def _delimited(path: Path, text: str, column: str) -> Iterator[Row]:
    csv.field_size_limit(LARGEST_FILE)
    top = [(n, line) for n, line in enumerate(text.split("\n", 50)[:50], 1) if line.strip(f'{DELIMITERS} "')]
    headers = (
        (number, delimiter, names)
        for number, line in top
        for delimiter in sorted(DELIMITERS, key=lambda delimiter: -line.count(delimiter))
        if column
        in (
            names := [
                column_name(name) for name in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            ]
        )
    )
    if not top:
        return
    first, delimiter, names = next(headers, (0, "", []))
    if not first:
        raise InputError(f"{path}, row {top[0][0]}: the header has no `{column}` column. It reads: {top[0][1][:80]}")
    if first != top[0][0]:
        raise InputError(f"{path}, row {top[0][0]}: the header is on row {first}. Delete the title above it")
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{path}, row {first}: the column `{repeated[0]}` appears twice")
    # With one column, a comma cannot be a separator.
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter if names[1:] else "\x00", skipinitialspace=True, strict=True
    )
    number = 0
    try:
        for number, cells in enumerate(reader, 1):
            if number > first:
                unnamed = [cell for name, cell in zip(names, cells) if not name and any(names[:1])] + cells[
                    len(names) :
                ]
                if any(cell.strip() for cell in unnamed):
                    raise InputError(
                        f"{path}, row {number}: more cells than the header has names. Put text that holds "
                        f"{delimiter!r} in double quotes"
                    )
                yield Row(f"{path}, row {number}", {n: c for n, c in zip(names, cells + [""] * len(names)) if n})
    except csv.Error:
        raise InputError(
            f'{path}, row {number + 1}: a double quote is unclosed or stray. Quote the whole cell, and write " as ""'
        ) from None


def _parquet(path: Path) -> Iterator[Row]:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            records = (record for batch in file.iter_batches(1024) for record in batch.to_pylist())
            for number, record in enumerate(records, 1):
                yield Row.of(f"{path}, row {number}", record)
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"cannot read {path}: {error}") from None
