"""Sentences on whose variance the targets' is, and on which contexts move them."""

from collections.abc import Iterator
from typing import Any

from ctxq_assets.report.reading import AT_HEADLINE, Tables

NAMED_CONTEXTS = 3
SOURCES = ("query", "context", "interaction")


def about_the_shares(tables: Tables, genre: str) -> Iterator[str]:
    sql = f"FROM variance_shares {AT_HEADLINE} WHERE genre = ? AND space = ? ORDER BY rowid"
    for whole, reduced in zip(tables.rows(sql, genre, "ambient"), tables.rows(sql, genre, "pca")):
        whose = "" if whole.round == "parent" else f"For the targets of round {tables.round_name(whole.round)}: "
        query, context, interaction = (share_in_words(whole, name) for name in SOURCES)
        sentence = (
            f"{whose}The query accounts for {query} of the variance of the answer activation, the context for "
            f"{context}, and their interaction for {interaction}."
        )
        if whole.noise is not None:
            sentence += f" The other {share_in_words(whole, 'noise')} is the noise of sampling an answer."
        if whole.deciding_family:
            sentence += (
                f" Much rests on the family `{whole.deciding_family}`: without it, the three are "
                f"{whole.query_without:.0%}, {whole.context_without:.0%} and {whole.interaction_without:.0%}."
            )
        yield sentence
        query, context, interaction = (share_in_words(reduced, name) for name in SOURCES)
        yield (
            f"In the principal components that the read-outs predict, those shares are {query}, {context} and "
            f"{interaction}."
        )
        if whole.noise_ceiling is not None:
            yield (
                f"The noise left in the samples' mean caps any read-out's skill at {reduced.noise_ceiling:.2f}, "
                f"and its ambient skill at {whole.noise_ceiling:.2f}."
            )


def share_in_words(row: Any, name: str) -> str:
    value, low, high = (getattr(row, column) for column in (name, f"{name}_low", f"{name}_high"))
    return f"{value:.0%}" if low is None else f"{value:.0%} ({low:.0%} to {high:.0%})"


def about_the_shifts(tables: Tables, genre: str) -> Iterator[str]:
    default = tables.setting("default context")
    others = f"{AT_HEADLINE} WHERE genre = ? AND round = 'parent' AND context_id != ? ORDER BY shift DESC, rowid"
    contexts = tables.rows(f"FROM target_shifts {others}", genre, default)
    if not contexts:
        return
    count = max(1, min(NAMED_CONTEXTS, len(contexts) // 2))
    sentence = f"From `{default}`, the answers are moved most by {_with_shifts(contexts[:count])}"
    if len(contexts) > 1:
        sentence += f", and least by {_with_shifts(contexts[::-1][:count])}"
    yield f"{sentence}. A shift of 1 is the distance between two queries' answers."
    for cell in tables.rows(f"FROM cell_shifts {others} LIMIT 1", genre, default):
        yield f"The cell that moves furthest is `{cell.context_id}` on query `{cell.query_id}` ({cell.shift:.2f})."


def _with_shifts(contexts: list[Any]) -> str:
    return ", ".join(f"`{row.context_id}` ({row.shift:.2f})" for row in contexts)
