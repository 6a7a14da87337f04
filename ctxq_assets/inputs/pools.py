"""Choose each genre's pool of queries from its candidates, and check the pools."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from ctxq_assets.inputs.contexts import Context
from ctxq_assets.inputs.corpora import CountTokens
from ctxq_assets.inputs.filters import duplicate_reasons, filter_reasons, folded
from ctxq_assets.inputs.problems import RowError, RowProblems, collecting, repeats
from ctxq_assets.inputs.queries import MOST_QUERIES, Candidates, Query, read_candidates
from ctxq_assets.inputs.sampling import FOLDS, deal_folds, draw, match_lengths
from ctxq_assets.inputs.sources import Reader
from ctxq_assets.study.sources import Genre
from ctxq_resources.errors import InputError

FEWEST_TESTED = 2  # groups in a genre that is only tested on


@dataclass(frozen=True)
class Pool:
    queries: list[Query]
    source_ids: set[str]  # of every row in the source, drawn or not
    sound: bool  # whether every row of the source could be read


def draw_pools(
    genres: Mapping[str, Genre],
    battery: Sequence[Context],
    reader_for: Callable[[str], Reader],
    count_tokens: CountTokens,
    seed: int,
    problems: list[str],
) -> dict[str, Pool]:
    """Return the pool of each genre that can have one, and add a line to `problems` for each cause of a fault."""
    pools: dict[str, Pool] = {}
    turns = [turn["content"] for context in battery for turn in context.conversation]
    for name in sorted(genres, key=lambda name: _rank(genres[name])):
        genre, candidates = genres[name], None
        with collecting(problems):
            candidates = read_candidates(reader_for(name), genre)
            problems += candidates.problems.lines()
        if candidates is None or genre.match_lengths not in (None, *pools):
            continue
        if genre.filtered:
            others = turns + [query.text for pool in pools.values() for query in pool.queries]
        else:
            others = [query.text for other in _partners(name, genres) for query in _queries(pools, other)]
        reference = [query.tokens for query in _queries(pools, genre.match_lengths)]
        # A shortage of queries is not a cause of its own while rows are refused.
        with collecting([] if candidates.problems else problems, f"{genre.queries.label}: "):
            queries = _choose(candidates, genre, count_tokens, others, reference, seed)
            pools[name] = Pool(queries, candidates.ids, sound=not candidates.problems)
    for name, pool in pools.items():
        problems += _pool_problems(name, genres[name], pool, _queries(pools, genres[name].train_on))
    return pools


def _rank(genre: Genre) -> tuple[bool, ...]:
    """Order the genres so that each comes after those that it must match, or must not overlap."""
    return bool(genre.match_lengths), genre.filtered, genre.queries.drop_duplicates, bool(genre.train_on)


def _partners(name: str, genres: Mapping[str, Genre]) -> list[str]:
    """Return the genres that this one trains on, or that train on it. They must share no query with it."""
    return [other for other, genre in genres.items() if other == genres[name].train_on or genre.train_on == name]


def _queries(pools: Mapping[str, Pool], name: str | None) -> list[Query]:
    return pools[name].queries if name and name in pools else []


def _choose(
    candidates: Candidates,
    genre: Genre,
    count_tokens: CountTokens,
    others: Sequence[str],
    reference: Sequence[int],
    seed: int,
) -> list[Query]:
    """Filter the candidates against `others`, draw the sample, and give each query its length and its fold."""
    texts = [query.text for query in candidates.queries]
    lengths = count_tokens(texts)
    if genre.filtered:
        reasons = filter_reasons(texts, lengths, others)
    elif genre.queries.drop_duplicates:
        reasons = duplicate_reasons(texts, others)
    else:
        reasons = [""] * len(texts)
    usable = [index for index, reason in enumerate(reasons) if not reason]
    count = genre.sample or len(reference) or len(usable)
    if count > MOST_QUERIES:
        raise InputError(f"a genre holds at most {MOST_QUERIES:,} queries, and {count:,} are wanted. Set `sample`")
    dropped = candidates.dropped + Counter(reason for reason in reasons if reason)
    if len(usable) < count or (dropped and len(usable) < _fewest(genre)):
        raise InputError(_shortage(len(usable), max(count, _fewest(genre)), dropped, candidates.from_lists))
    if reference:
        drawn = match_lengths([lengths[index] for index in usable], reference, count, seed)
    elif usable:
        drawn = draw(len(usable), count, seed)
    else:
        raise InputError("none of its rows is usable")
    queries = [replace(candidates.queries[usable[index]], tokens=lengths[usable[index]]) for index in drawn]
    folds = deal_folds([query.tokens for query in queries], [query.group for query in queries], seed)
    return [replace(query, fold=fold) for query, fold in zip(queries, folds)]


def _fewest(genre: Genre) -> int:
    return FEWEST_TESTED if genre.train_on else FOLDS


def _shortage(usable: int, wanted: int, dropped: Counter[str], from_lists: bool) -> str:
    message = f"only {usable:,} of its queries are usable, and {wanted:,} are wanted"
    if dropped:
        message += ". Dropped: " + "; ".join(f"{count:,} ({reason})" for reason, count in dropped.most_common())
    if from_lists:
        message += ". The column holds lists of turns, and only the user's first turn in each is a query"
    return message


def _pool_problems(name: str, genre: Genre, pool: Pool, trained_on: list[Query]) -> list[str]:
    faults, duplicates = RowProblems(), set()
    for first, again in repeats(pool.queries, lambda query: folded(query.text)):
        cause = f"this query is also at {first.where}. Remove one, or give the source `drop_duplicates: true`"
        faults.add(RowError(again.where, cause, kind="same query"))
        duplicates.add(again.where)
    trained = {folded(query.text): query for query in trained_on}
    for query in pool.queries:
        if query.where not in duplicates and (other := trained.get(folded(query.text))):
            cause = (
                f"this query is also at {other.where}, in the genre `{genre.train_on}` that it trains on. "
                "Remove one, or give the source `drop_duplicates: true`"
            )
            faults.add(RowError(query.where, cause, kind="trained on"))
    for first, again in repeats(pool.queries, lambda query: query.id):
        if again.where not in duplicates:  # a row that is there twice has one fault
            faults.add(RowError(again.where, f"the id `{again.id}` is also at {first.where}", kind="same id"))
    lines = faults.lines()
    groups, fewest = len({query.group for query in pool.queries}), _fewest(genre)
    distinct_ids = len({query.id for query in pool.queries}) == len(pool.queries)
    if pool.sound and distinct_ids and groups < fewest:  # an id that repeats makes one group of two
        lines.append(f"{genre.queries.label}: genre `{name}` needs {fewest} queries or groups, and has {groups}")
    return lines
