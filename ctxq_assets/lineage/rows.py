"""How an asset describes its tables and hands over their rows, without importing pandas."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Columns = dict[str, str]  # each column's SQL type, in order
SQL_TYPES = {"text": "VARCHAR", "int": "INTEGER", "bool": "BOOLEAN", "ints": "INTEGER[]", "": "DOUBLE"}
KEY_COLUMNS = dict.fromkeys(["round", "genre", "regime", "arm", "family", "context_id", "query_id"], "text") | {
    "layer": "int"
}


def columns(names: str) -> Columns:
    """Reads names such as `genre layer verdict:text skill`. A bare name is a number, unless it is a key column."""
    typed = {}
    for word in names.split():
        name, _, kind = word.partition(":")
        typed[name] = SQL_TYPES[kind or KEY_COLUMNS.get(name, "")]
    return typed


@dataclass(frozen=True)
class Coded:
    """A long column of few labels, held as each row's index into them."""

    codes: np.ndarray
    labels: Sequence[str]


# Rows come one by one, or column by column. A column may be a single value, which every row takes.
TableRows = Sequence[Mapping[str, Any]] | Mapping[str, Any]
Batches = Iterator[tuple[str, TableRows]]

NOTES = columns("round genre note:text")  # any asset may say what it left out, and why
