"""Read the answers that a user brings: a table with a row for each answer, as tokens or as text."""

from collections.abc import Callable
from dataclasses import dataclass

from ctxq_assets.inputs.columns import renamed, renaming_of
from ctxq_assets.inputs.problems import RowError
from ctxq_assets.inputs.sources import Reader
from ctxq_assets.inputs.tables import Row
from ctxq_assets.inputs.tables.row import MissingMark, no_such_column
from ctxq_assets.study.sources import Source
from ctxq_resources.model.identity import ModelIdentity

Tokenize = Callable[[str], list[int]]


@dataclass(frozen=True)
class Cell:
    """The answer that a row is about."""

    context: str
    query: str
    sample: int

    @classmethod
    def of(cls, row: Row) -> Cell:
        for column in ("context_id", "query_id"):
            if not row.text(column):
                raise RowError(row.where, f"`{column}` is blank")
        sample = row.text("sample").removesuffix(".0") if row.has("sample") else "0"  # pandas may write 1.0
        if not (sample.isascii() and sample.isdigit() and len(sample) < 10):
            raise RowError(row.where, "`sample` must be a whole number, counted from 0")
        return cls(row.text("context_id"), row.text("query_id"), int(sample))


def completion_rows(reader: Reader, source: Source) -> list[Row]:
    renaming = renaming_of(source, "text")
    rows = renamed(reader.rows(source, renaming.get("context_id") or "context_id"), renaming)
    for needed in (["query_id"], ["text", "token_ids"]):
        if not any(column in row.values for row in rows for column in needed):
            raise no_such_column(rows[0].where, needed, rows[0].values)
    return rows


def read_answer(row: Row, model: ModelIdentity, tokenize: Tokenize) -> list[int]:
    """Return the tokens of a row's answer: its `token_ids`, or else those of its `text`."""
    tokens = read_token_ids(row, model)
    if tokens is not None:
        return tokens
    text = row.verbatim("text")  # outer spaces and line ends are tokens of the answer
    if not text.strip():
        raise RowError(
            row.where,
            "the completion is blank. Delete the row to have it generated, or give `token_ids` of [] if the model "
            "said nothing",
        )
    if isinstance(row.values["text"], MissingMark) and row.values["text"].not_available:
        raise RowError(
            row.where,
            f"`text` is {text}, which may mean that the answer is missing. Delete the row, or give its `token_ids`",
        )
    return tokenize(text)


def read_token_ids(row: Row, model: ModelIdentity) -> list[int] | None:
    """Return a row's `token_ids`, or None if it has none."""
    tokens = row.nested("token_ids")
    if tokens is None:
        return None
    integers = isinstance(tokens, list) and all(type(token) is int for token in tokens)
    if not (integers and all(0 <= token < model.vocabulary for token in tokens)):
        raise RowError(row.where, f"`token_ids` must be a list of integers under {model.vocabulary}")
    return tokens
