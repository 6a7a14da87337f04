"""Find the study's keys, such as `system`, among the columns of a source, which may have other names."""

import difflib
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from ctxq_assets.inputs.problems import RowError
from ctxq_assets.inputs.tables import Row, column_name
from ctxq_assets.inputs.tables.row import MissingMark, no_such_column
from ctxq_assets.study.sources import Source

Renaming = Mapping[str, str | None]  # the source's column for each key that the study names; None if it has none
TYPO_LIKENESS = 0.75


def renaming_of(source: Source, text_key: str) -> Renaming:
    """Return the source's `columns`, together with its `column`, which names the column for `text_key`."""
    named = ({text_key: source.column} if source.column else {}) | source.columns
    return {key: column_name(column) if column else None for key, column in named.items()}


def renamed(rows: list[Row], renaming: Renaming) -> list[Row]:
    """Return the rows under the study's keys. A column that a key displaces is kept as `file_<key>`."""
    if not renaming:
        return rows
    present = dict.fromkeys(column for row in rows for column in row.values)
    for column in renaming.values():
        if column is not None and column not in present:
            raise no_such_column(rows[0].where, [column], present)
    result = []
    for row in rows:
        values = {
            f"file_{column}" if column in renaming else column: value
            for column, value in row.values.items()
            if column not in renaming.values()
        }
        values |= {key: row.values[column] for key, column in renaming.items() if column in row.values}
        result.append(replace(row, values=values))
    return result


@cache
def is_typo(column: str, key: str) -> bool:
    return difflib.SequenceMatcher(None, key, column).ratio() >= TYPO_LIKENESS


def refuse_lookalike(rows: Sequence[Row], key: str, known: Sequence[str], suspect: Callable[[Row, str], bool]) -> None:
    """Refuse a column that seems meant as `key`, which would otherwise be blank without a word.

    A column is clear of suspicion if it is `known`, or if some row fills both it and `key`.
    """
    cleared = {column for row in rows if _fills(row, key) for column in row.values if _fills(row, column)}
    cleared.update(known)
    for row in rows:
        for column in row.values:
            if column not in cleared and _fills(row, column) and suspect(row, column):
                raise RowError(
                    row.where,
                    f"is the column `{column}` meant to be `{key}`? If so, rename it, or give the source "
                    f"`columns: {{{key}: {column}}}`. If not, give it `columns: {{{key}: null}}`",
                )


def _fills(row: Row, column: str) -> bool:
    return row.has(column) and row.values[column] != []


def name_key(name: str) -> str:
    """Return what the spellings of one name share: case, spacing and the form of a character do not count."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def set_name(row: Row, key: str, *, allow_none: bool = False) -> str:
    """Return the name of the family or the group that a row is in, or "" if it is blank.

    A bare NA is refused: as a name it would join rows that have none, and as a blank it would part North America.
    With `allow_none`, words such as "none" are names.
    """
    name, value = row.text(key), row.values.get(key)
    if isinstance(value, MissingMark) and (value.not_available or not allow_none):
        raise RowError(row.where, f"`{key}` is {name}, which may be a name or may mean none. Clear it, or rename it")
    return name
