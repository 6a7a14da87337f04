"""Read the candidates for a genre's pool of queries from its source."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ctxq_assets.inputs.columns import is_typo, name_key, refuse_lookalike, renamed, renaming_of, set_name
from ctxq_assets.inputs.corpora import corpus_queries
from ctxq_assets.inputs.problems import RowError, RowProblems
from ctxq_assets.inputs.sources import Reader
from ctxq_assets.inputs.tables import Row
from ctxq_assets.inputs.tables.row import UnusableText
from ctxq_assets.inputs.turns import first_user_text, holds_turns
from ctxq_assets.study.sources import QUERY_KEYS, Genre, Source

MOST_QUERIES = 10_000
ID_COLUMNS = ("id", "query_id")
WRITTEN_LIST = re.compile(r"""\s*\[\s*["'{].*["'}]\s*\]\s*""", re.DOTALL)


@dataclass(frozen=True)
class Query:
    id: str
    text: str
    group: str
    where: str
    tokens: int = 0
    fold: int = 0


@dataclass
class Candidates:
    queries: list[Query] = field(default_factory=list)
    ids: set[str] = field(default_factory=set)  # of every row, whether or not it gave a query
    dropped: Counter[str] = field(default_factory=Counter)  # how many rows the filter has dropped, by reason
    from_lists: bool = False  # whether the source holds lists of turns, of which only one is the query
    problems: RowProblems = field(default_factory=RowProblems)


def read_candidates(reader: Reader, genre: Genre) -> Candidates:
    """Return a query for each sound row. A filter drops blank and unusable texts, but excuses no other fault."""
    source = genre.queries
    rows = corpus_queries(reader, source) if source.corpus else _query_rows(reader, source)
    if len(rows) > MOST_QUERIES and not (genre.sample or genre.match_lengths or source.drop_duplicates):
        raise RowError(rows[MOST_QUERIES].where, f"a genre holds at most {MOST_QUERIES:,} queries. Set `sample`")
    has_ids = any(row.has(column) for row in rows for column in ID_COLUMNS)
    has_groups = any(row.has("group") for row in rows)
    filled = [row for row in rows if row.has("query")]
    written_lists = bool(filled) and all(_is_written_list(row, source) for row in filled)
    candidates = Candidates(from_lists=written_lists or any(isinstance(row.values["query"], list) for row in rows))
    spellings: dict[str, str] = {}  # the first of each group's name
    for number, row in enumerate(rows, 1):
        with candidates.problems.collecting():
            name = row.text(*ID_COLUMNS) if has_ids else f"q{number}"
            candidates.ids.add(name)
            try:
                text = _text(row, written_lists)
            except UnusableText as error:
                if not genre.filtered:
                    raise
                candidates.dropped[error.cause] += 1
                continue
            if not name:
                raise RowError(row.where, "the id is blank. Fill it in for every query, or for none")
            group = set_name(row, "group").casefold() if has_groups else ""
            group = spellings.setdefault(name_key(group), group)
            candidates.queries.append(Query(name, text, f"group {group}" if group else f"query {name}", row.where))
    return candidates


def _query_rows(reader: Reader, source: Source) -> list[Row]:
    renaming = renaming_of(source, "query")
    column = renaming.get("query") or "query"

    def needed(rows: Iterator[Row]) -> Iterator[Row]:
        """Leave out the other columns of a hub data set, which would be stored with it."""
        kept = {column, "group", *ID_COLUMNS, *renaming.values()}
        for row in rows:
            yield replace(row, values={name: value for name, value in row.values.items() if name in kept})

    rows = renamed(reader.rows(source, column, needed if source.hub else iter), renaming)
    if "group" not in renaming:
        refuse_lookalike(rows, "group", QUERY_KEYS, lambda _, name: is_typo(name, "group"))
    return rows


def _is_written_list(row: Row, source: Source) -> bool:
    """Return whether a row's text is a list of turns that was saved in a cell, as MT-Bench's are in a CSV file.

    Under the name `query`, or in a format that has lists of its own, ["b", "a"] is rather a query about a list.
    """
    value = row.values["query"]
    named = "query" in renaming_of(source, "query")
    return holds_turns(value) or (named and not row.exact and bool(WRITTEN_LIST.fullmatch(str(value))))


def _text(row: Row, written_lists: bool) -> str:
    """Return a row's query. From a list of turns, that is what the user says first."""
    if isinstance(row.values["query"], list) or (written_lists and row.has("query")):
        text = first_user_text(row.nested("query"), row.where, "query")
    else:
        text = row.prompt_text("query")
    if not text.strip():
        raise UnusableText(row.where, "the query is blank")
    return text
