"""A score for each answer, joined to the grid by id and never by position."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ctxq_assets.inputs.columns import renamed, renaming_of
from ctxq_assets.inputs.problems import RowError, RowProblems
from ctxq_assets.inputs.sources import local_path
from ctxq_assets.inputs.tables import Row, read_rows, with_column
from ctxq_assets.study.sources import Source
from ctxq_resources.errors import InputError

KEYS = ("score", "context_id", "query_id", "genre", "sample")
BOOLEANS = {"true": 1.0, "false": 0.0}


@dataclass(frozen=True)
class Scores:
    by_cell: dict[tuple[str, str, str], dict[int, float]]  # by genre, context and query; then by sample
    unknown: list[str]  # for each row that names no cell of the study: where it is, and the id

    def on_grid(self, genre: str, contexts: Sequence[str], queries: Sequence[str]) -> np.ndarray:
        """Returns (samples, contexts, queries), which is NaN where there is no score."""
        cells = [[self.by_cell.get((genre, context, query), {}) for query in queries] for context in contexts]
        numbers = sorted({sample for line in cells for cell in line for sample in cell}) or [0]
        return np.array([[[cell.get(sample, np.nan) for cell in line] for line in cells] for sample in numbers])


def read_scores(
    source: Source, base: Path, contexts: Collection[str], queries: Mapping[str, Collection[str]], samples: int
) -> Scores:
    """`queries` has each genre's ids. A file may hold rows of a larger study, so unknown ids are only reported."""
    path, renaming = local_path(base, str(source.file)), renaming_of(source, "score")
    rows = renamed(list(read_rows(path, [renaming.get("score") or "score"], source.encoding, source.rows)), renaming)
    for column in KEYS[:3]:
        rows = list(with_column(rows, column))
    scores, problems, places = Scores({}, []), RowProblems(), dict[tuple[object, ...], str]()
    for row in rows:
        with problems.collecting():
            context, query, score, sample = row.text("context_id"), row.text("query_id"), _score(row), _sample(row)
            genre = _genre(row, query, queries)
            if context not in contexts:
                scores.unknown.append(f"{row.where}: context `{context}`")
            elif genre is None:
                scores.unknown.append(f"{row.where}: query `{query}`")
            elif sample >= samples:
                scores.unknown.append(f"{row.where}: sample {sample}, where the first is 0")
            elif (first := places.setdefault((genre, context, query, sample), row.where)) != row.where:
                raise RowError(row.where, f"this cell is also at {first}", kind="a cell has two scores")
            elif score is not None:
                scores.by_cell.setdefault((genre, context, query), {})[sample] = score
    if problems:
        raise InputError(problems.lines())
    if not scores.by_cell:
        first = f" The first row is {scores.unknown[0]}" if scores.unknown else ""
        raise InputError(f"{path}: no row gives a score to a cell of this study.{first}")
    return scores


def _genre(row: Row, query: str, queries: Mapping[str, Collection[str]]) -> str | None:
    holders = [genre for genre, ids in queries.items() if query in ids]
    if row.has("genre"):
        return row.text("genre") if row.text("genre") in holders else None
    if len(holders) > 1:
        cause = "several genres have a query of this id. Add a `genre` column"
        raise RowError(row.where, f"`{query}`: {cause}", kind=cause)
    return holders[0] if holders else None


def _score(row: Row) -> float | None:
    if not row.has("score"):
        return None
    value = row.values["score"]
    text = str(value) if isinstance(value, bool) else row.text("score")
    try:
        score = BOOLEANS[text.lower()] if text.lower() in BOOLEANS else float(text)
    except ValueError:
        score = math.inf
    if math.isinf(score) or "_" in text:
        cause = "the score must be a number, with a point for its decimals, or blank"
        raise RowError(row.where, f"`{text[:40]}`: {cause}", kind=cause)
    return None if math.isnan(score) else score


def _sample(row: Row) -> int:
    text = row.text("sample").removesuffix(".0") if row.has("sample") else "0"
    if not text.isdecimal():
        raise RowError(row.where, "`sample` must be a whole number, from 0")
    return int(text)
