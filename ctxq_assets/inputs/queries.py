"""A genre's pool of queries."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ctxq_assets.inputs.battery import repeats
from ctxq_assets.inputs.corpora import CountTokens, corpus_queries
from ctxq_assets.inputs.delimited import column_name
from ctxq_assets.inputs.sampling import FOLDS, deal_folds, folded, match_lengths, passing_filters
from ctxq_assets.inputs.sources import Reader
from ctxq_assets.inputs.tables import Row
from ctxq_assets.study.sources import Genre
from ctxq_resources.errors import InputError

MOST_QUERIES = 10_000
ID_COLUMNS = ("id", "query_id")


@dataclass(frozen=True)
class Query:
    id: str
    text: str
    group: str
    where: str
    tokens: int = 0
    fold: int = 0


def read_candidates(reader: Reader, genre: Genre, problems: list[str]) -> list[Query]:
    source = genre.queries
    column = "query" if source.corpus else column_name(source.column or "query")

    def needed(rows: Iterator[Row]) -> Iterator[Row]:
        wanted = (column, "group", *ID_COLUMNS)
        return (Row(row.where, {name: row.values[name] for name in wanted if name in row.values}) for row in rows)

    rows = (
        corpus_queries(reader, source) if source.corpus else reader.rows(source, column, needed if source.hub else iter)
    )
    if len(rows) > MOST_QUERIES and not (genre.sample or genre.match_lengths):
        raise InputError(f"{rows[MOST_QUERIES].where}: a genre holds at most {MOST_QUERIES:,} queries. Set `sample`")
    if "group" not in rows[0].values and (near := difflib.get_close_matches("group", rows[0].values, 1, 0.75)):
        problems.append(f"{rows[0].where}: is the column `{near[0]}` meant to be `group`? Rename it either way")
    named, queries = any(name in row.values for row in rows for name in ID_COLUMNS), []
    for number, row in enumerate(rows, 1):
        try:
            name, text = row.text(*ID_COLUMNS) if named else f"q{number}", row.text(column)
            if not (name and text):
                raise InputError(f"{row.where}: the {'query' if name else 'id'} is blank")
            group = f"group {row.text('group').casefold()}" if row.text("group") else f"query {name}"
            queries.append(Query(name, text, group, row.where))
        except InputError as error:
            problems += [] if genre.filtered else error.problems
    return queries


def choose_pool(
    candidates: list[Query],
    genre: Genre,
    count_tokens: CountTokens,
    others: Sequence[str],
    reference: Sequence[int],
    seed: int,
) -> list[Query]:
    """`others` are the texts that a filtered genre must not overlap; `reference`, the lengths to match."""
    texts = [query.text for query in candidates]
    lengths = count_tokens(texts)
    kept = passing_filters(texts, lengths, others) if genre.filtered else list(range(len(texts)))
    count = genre.sample or len(reference) or len(kept)
    if count > MOST_QUERIES:
        raise InputError(f"a genre holds at most {MOST_QUERIES:,} queries, and {count:,} are wanted")
    if not kept or count > len(kept):
        raise InputError(f"only {len(kept):,} of its queries are usable{f', and {count:,} are wanted' * bool(count)}")
    if reference:
        kept = [kept[index] for index in match_lengths([lengths[i] for i in kept], reference, count, seed)]
    else:  # a larger sample holds the smaller one, whose cells are then reused
        kept = sorted(np.random.default_rng(seed).permutation(kept)[:count].tolist())
    folds = deal_folds([lengths[i] for i in kept], [candidates[i].group for i in kept], seed)
    return [replace(candidates[index], tokens=lengths[index], fold=fold) for index, fold in zip(kept, folds)]


def pool_problems(name: str, genre: Genre, pool: list[Query], trained_on: list[Query]) -> Iterator[str]:
    for first, again in repeats(pool, lambda query: query.id):
        yield f"{again.where}: the id `{again.id}` is also at {first.where}"
    for first, again in repeats(trained_on + pool, lambda query: folded(query.text)):
        across = f", in the genre `{genre.train_on}` that it trains on" * (first in trained_on)
        yield f"{again.where}: this query is also at {first.where}{across}. Remove one, or give `{name}` `filter: true`"
    fewest, count = 2 if genre.train_on else FOLDS, len({query.group for query in pool})
    if count < fewest:
        yield f"{pool[0].where.rpartition(',')[0]}: genre `{name}` needs {fewest} queries or groups, and has {count}"
