"""Whose variance is in the answer activation and in each trait, and where a compared model differs."""

from collections.abc import Iterator
from typing import Any

from ctxq_assets.report.findings.models import about_a_model
from ctxq_assets.report.findings.targets import share_in_words
from ctxq_assets.report.reading import AT_HEADLINE, Tables
from ctxq_assets.report.summary.answer import Answer
from ctxq_assets.study.traits import LENGTH

SOURCES = ("context", "query", "interaction", "noise")


def whole_shares(tables: Tables, genre: str) -> Any:
    """Returns the row of the whole activation's shares at the headline layer, or None."""
    sql = f"FROM variance_shares {AT_HEADLINE} WHERE genre = ? AND space = 'ambient' ORDER BY round != 'parent', rowid"
    return next(iter(tables.rows(sql, genre)), None)


def about_the_variance(tables: Tables, genre: str) -> Iterator[Answer]:
    if not (row := whole_shares(tables, genre)):
        return
    query, context, interaction = (share_in_words(row, name) for name in ("query", "context", "interaction"))
    start = f"The query accounts for {query} of the answer activation's variance, the context for {context}, and"
    yield Answer(
        question="How much comes from the context, and how much from the query?",
        lead=_largest(row),
        sentences=[f"{start} their interaction, which is what neither explains alone, for {interaction}.{_noise(row)}"],
        brief=f"{start} their interaction for {interaction}.{_noise(row)}",
        shares=_shares(row),
    )


def about_the_traits(tables: Tables, genre: str) -> Iterator[Answer]:
    """Yields an answer for each trait that the study declares, unless it is the same in every cell."""
    sql = """SELECT *, (SELECT first(context_id ORDER BY mean DESC, context_id) FROM trait_contexts c
                        WHERE (c.round, c.genre, c.trait) = (s.round, s.genre, s.trait)) AS highest
             FROM trait_shares s WHERE round = 'parent' AND genre = ? AND trait != ? AND isfinite(context)
             ORDER BY rowid"""
    for row in tables.rows(sql, genre, LENGTH):
        query, context, interaction = (share_in_words(row, name) for name in ("query", "context", "interaction"))
        shares = f"the context accounts for {context}, the query for {query}, and their interaction for {interaction}."
        yield Answer(
            question=f"What sets the trait `{row.trait}`?",
            lead=_largest(row),
            sentences=[f"Of its variance, {shares}{_noise(row)} It is highest under the context `{row.highest}`."],
            brief=f"Trait `{row.trait}`: {shares}{_noise(row)}",
        )


def about_the_models(tables: Tables, genre: str) -> Iterator[Answer]:
    for model in tables.models:
        if first := next(about_a_model(tables, model, genre), None):
            yield Answer(f"How does the model `{model}` differ?", "", [first], f"Model `{model}`: {first}")


def _noise(row: Any) -> str:
    return "" if row.noise is None else f" The other {share_in_words(row, 'noise')} is the noise of sampling."


def _shares(row: Any) -> dict[str, float]:
    return {name: share for name in SOURCES if (share := getattr(row, name)) is not None}


def _largest(row: Any) -> str:
    """Names the largest share, with any other whose interval reaches into its own."""
    shares = _shares(row)
    if not shares:
        return ""
    largest, *others = sorted(shares, key=lambda name: -shares[name])
    low = getattr(row, f"{largest}_low")
    close = [name for name in others if low is not None and (getattr(row, f"{name}_high") or 0) >= low]
    if not close:
        return f"The {largest} has the largest share."
    if len(close) == 1:
        return f"The {largest} and the {close[0]} have the largest shares."
    return "The intervals are too wide to rank the shares."
