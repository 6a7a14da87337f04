"""JSON: a list of rows, one row after another as in JSON Lines, or a list inside an object."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

from ctxq_assets.inputs.problems import RowError
from ctxq_assets.inputs.tables.row import Row, column_name
from ctxq_resources.errors import InputError

WHOLE_FILE = "."
NOT_SPACE = re.compile(r"\S")


class Spelt(float):
    """A number with a point that remembers its spelling, since 1.10 may be an id."""

    spelling: str

    def __new__(cls, spelling: str) -> Self:
        number = super().__new__(cls, spelling)
        number.spelling = spelling
        return number

    def __str__(self) -> str:
        return self.spelling


def json_rows(path: Path, text: str, columns: Sequence[str], part: str | None) -> Iterator[Row]:
    documents = _documents(path, text)
    first = list(islice(documents, 2))
    if len(first) == 1:
        items = _items(path, *first[0], columns, part)
    elif first and part is not None:
        raise InputError(f"{path}: `rows` names a list inside one JSON object, and this file has a row on each line")
    else:
        items = chain(first, documents)
    for where, item in items:
        yield Row.of(where, item if isinstance(item, dict) else {columns[0]: item})


def _documents(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """Yield each value at the top level of the file, with the place where it starts."""
    decoder = json.JSONDecoder(parse_float=Spelt, object_pairs_hook=_without_repeated_keys)
    line, start, end = 1, 0, 0
    while found := NOT_SPACE.search(text, end):
        line += text.count("\n", start, found.start())
        start, where = found.start(), f"{path}, row {line}"
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # In JSON Lines a row that is cut short is noticed only on the next line.
            where = f"{path}, row {error.lineno}" if path.suffix.lower() == ".json" else where
            raise RowError(where, f"invalid JSON ({error.msg})") from None
        except RecursionError:
            raise RowError(where, "the JSON is nested too deeply") from None
        except ValueError as error:
            raise RowError(where, str(error)) from None
        yield where, value


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise ValueError("an object has one key twice")
    return record


def _items(
    path: Path, where: str, document: Any, columns: Sequence[str], part: str | None
) -> Iterator[tuple[str, Any]]:
    """Yield the rows of a file that is one JSON value."""
    if part is not None:
        document = _named_part(path, document, part)
    elif isinstance(document, dict) and not set(columns) & set(map(column_name, document)):
        document = _only_table(path, document, columns)
    if isinstance(document, list):
        for number, item in enumerate(document, 1):
            yield f"{path}, item {number}", item
    elif part is not None:  # an object whose keys are the ids
        for number, (key, item) in enumerate(document.items(), 1):
            record = item if isinstance(item, dict) else {columns[0]: item}
            yield f"{path}, item {number}", record if "id" in map(column_name, record) else {"id": key, **record}
    else:
        yield where, document


def _named_part(path: Path, document: Any, part: str) -> list[Any] | dict[str, Any]:
    """Return what `rows` names: a key, keys joined by dots, or the whole file."""
    keys = [key for key in part.split(".") if key]
    if isinstance(document, dict) and part in document:
        keys = [part]
    for key in keys:
        if not isinstance(document, dict):
            raise InputError(f"{path}: `rows` names `{key}`, but the JSON there is not an object. Leave it out")
        if key not in document:
            raise InputError(f"{path}: `rows` names `{key}`, and the keys there are {_listed(document)}")
        document = document[key]
    if not isinstance(document, list | dict):
        raise InputError(f"{path}: `rows` names `{part}`, which is neither a list nor an object")
    return document


def _only_table(path: Path, document: dict[str, Any], columns: Sequence[str]) -> list[Any]:
    """Return an object's only list of objects, or the list that is all that it holds."""
    lists = [value for value in document.values() if isinstance(value, list) and value]
    tables = lists if len(document) == 1 else [value for value in lists if isinstance(value[0], dict)]
    if len(tables) != 1:
        raise InputError(
            f"{path} is one object, with no `{columns[0]}` but the keys {_listed(document)}. Name the list of rows "
            f"as the source's `rows`, or write `rows: {WHOLE_FILE}` if these keys are the ids"
        )
    return tables[0]


def _listed(document: dict[str, Any]) -> str:
    return ", ".join(f"`{key[:60]}`" for key in islice(document, 12)) + (", ..." if len(document) > 12 else "")
