"""Sentences on each trait: whose it is, which contexts raise it, and how well it is known before the answer."""

from collections.abc import Iterator
from typing import Any

from ctxq_assets.report.findings.skills import arm_in_words
from ctxq_assets.report.findings.targets import NAMED_CONTEXTS, share_in_words
from ctxq_assets.report.reading import Tables
from ctxq_assets.study.traits import AGAINST_TEXT, LENGTH, TEXT_ARM

OF_THE_TRAIT = "WHERE round = $1 AND genre = $2 AND trait = $3"
AGAINST_THE_TEXT = {
    "positive": "The activations tell more than the text does",
    "negative": "The text tells more than the activations do",
    "inconclusive": "Whether the activations tell more than the text is inconclusive",
}


def about_the_traits(tables: Tables, genre: str) -> Iterator[str]:
    """Yields sentences on each declared trait. The answer's length is left to the tables."""
    for row in tables.rows("FROM trait_shares WHERE genre = ? AND trait != ? ORDER BY rowid", genre, LENGTH):
        whose = "" if row.round == "parent" else f", in round {tables.round_name(row.round)}"
        noise = "" if row.noise is None else f" The other {share_in_words(row, 'noise')} is the noise of sampling."
        shares = (
            f"Trait `{row.trait}`{whose}: the context accounts for {share_in_words(row, 'context')} of its variance, "
            f"the query for {share_in_words(row, 'query')}, and their interaction for "
            f"{share_in_words(row, 'interaction')}.{noise}"
        )
        key = row.round, genre, row.trait
        yield " ".join([shares, *_raising_contexts(tables, key)])
        yield from _before_the_answer(tables, key)


def _raising_contexts(tables: Tables, key: tuple[str, str, str]) -> Iterator[str]:
    rows = tables.rows(f"FROM trait_contexts {OF_THE_TRAIT} ORDER BY rise DESC, mean DESC, rowid", *key)
    if rows[0].rise is None:
        named = (f"`{row.context_id}` ({row.mean:.3g})" for row in rows[:NAMED_CONTEXTS])
        yield f"It is highest under {', '.join(named)}."
        return
    default = tables.setting("default context")
    if raising := [row for row in rows[:NAMED_CONTEXTS] if (row.rise or 0) > 0]:
        yield f"From `{default}`, it is raised most by {', '.join(map(_with_rise, raising))}."
    else:
        yield f"No context raises it above `{default}`."


def _with_rise(row: Any) -> str:
    interval = "" if row.rise_low is None else f", {row.rise_low:+.3g} to {row.rise_high:+.3g}"
    return f"`{row.context_id}` ({row.rise:+.3g}{interval})"


def _before_the_answer(tables: Tables, key: tuple[str, str, str]) -> Iterator[str]:
    for leading in tables.rows(f"SELECT DISTINCT arm FROM trait_cells {OF_THE_TRAIT} AND arm NOT NULL", *key):
        skills = tables.rows(f"FROM trait_skill {OF_THE_TRAIT} ORDER BY rowid", *key)
        contrasts = tables.rows(f"FROM trait_contrasts {OF_THE_TRAIT} AND name = $4 ORDER BY rowid", *key, AGAINST_TEXT)
        for contrast in contrasts:
            by_arm = {row.arm: row for row in skills if row.regime == contrast.regime}
            own, text = by_arm[leading.arm], by_arm[TEXT_ARM]
            on = "new queries under these contexts" if own.regime == "unseen_query" else "new contexts and queries"
            interval = "" if own.low is None else f" ({own.low:.2f} to {own.high:.2f})"
            yield (
                f"Before the first answer token, on {on}, the {arm_in_words(own.arm)} reads `{own.trait}` with a skill "
                f"of {own.skill:.2f}{interval}. The prompt's words give {text.skill:.2f}, and random directions are "
                f"read at {own.random_skill:.2f}. {AGAINST_THE_TEXT[contrast.verdict]}."
            )
