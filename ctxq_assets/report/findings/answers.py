"""Sentences on the answers themselves."""

import json
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from ctxq_assets.report.reading import Tables
from ctxq_assets.stats.degeneracy import is_echo, is_repetition

WEAK_CHANGE = 0.5
JUDGED = 400  # answers of each round and genre
TOO_MANY = 0.25


def warnings_about_the_answers(tables: Tables) -> Iterator[str]:
    sql = """SELECT a.round, genre, text, query, system, messages FROM completions a
              JOIN (SELECT round, context_id, system, messages FROM contexts) c USING (context_id)
              WHERE text != '' AND c.round = if(a.round IN (SELECT round FROM contexts), a.round, 'parent')
              QUALIFY row_number() OVER (PARTITION BY a.round, genre ORDER BY hash(context_id, query_id), text) <= ?
              ORDER BY a.round != 'parent', a.round, genre"""
    for (round_, genre), grouped in groupby(tables.rows(sql, JUDGED), lambda row: (row.round, row.genre)):
        rows = list(grouped)
        others = [row for row in rows if not is_repetition(row.text)]
        repeated = 1 - len(others) / len(rows)
        echoed = sum(is_echo(row.text, _prompt_texts(row)) for row in others) / len(rows)
        if repeated + echoed > TOO_MANY:
            yield (
                f"In {genre} ({round_}), about {repeated:.0%} of the answers are mostly repetition, and {echoed:.0%} "
                "only echo their prompt, so the results describe that rather than real answers. Read some in "
                "`completions`, and check that the model is a chat model with the right template."
            )


def _prompt_texts(row: Any) -> list[str]:
    return [row.system or "", *(message["content"] for message in json.loads(row.messages)), row.query or ""]


def about_the_answers(tables: Tables, genre: str) -> Iterator[str]:
    sql = """SELECT round, count(*) AS answers, favg(cut::INT) AS cut, favg(empty::INT) AS blank,
                    count_if(imported)::INT AS imported
             FROM completions WHERE genre = ? GROUP BY round ORDER BY min(rowid)"""
    for row in tables.rows(sql, genre):
        sentence = (
            f"Of {row.answers:,} answers ({row.round}), {row.cut:.1%} were cut at the token cap and kept, and "
            f"{row.blank:.1%} were empty and left out"
        )
        if row.imported:
            sentence += f"; {row.imported:,} were imported"
        yield f"{sentence}."
    default = tables.setting("default context")
    shifts = tables("FROM answer_shifts WHERE genre = ? AND round = 'parent' AND context_id != ?", genre, default)
    if len(shifts):
        yield (
            f"The other contexts change {shifts.changed.mean():.0%} of the answers that `{default}` gives. "
            f"{(shifts.changed < WEAK_CHANGE).sum()} of {len(shifts)} change fewer than half of them."
        )
    elif default == "none" and not tables.rows("FROM contexts WHERE context_id = ?", default):
        yield "Context strength is not shown: name a `default_context` to compare the others with."
