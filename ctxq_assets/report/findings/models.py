"""Sentences on how a compared model differs from the first."""

from collections.abc import Iterator
from typing import Any

from ctxq_assets.report import labels
from ctxq_assets.report.findings.skills import arm_in_words
from ctxq_assets.report.reading import Tables
from ctxq_assets.stats.model_shift import NO_SHIFT
from ctxq_assets.stats.verdicts import INCONCLUSIVE, WITHHELD
from ctxq_assets.study.compare import plain_name

NAMED = 5
WHERE = "WHERE model = ? AND genre = ?"


def about_a_model(tables: Tables, model: str, genre: str) -> Iterator[str]:
    for topic in (_shift, _traits, _retention, _differences):
        yield from topic(tables, model, genre)


def difference_in_words(row: Any) -> str:
    """Names what a row of `model_contrasts` compares."""
    match row.kind:
        case "share":
            return f"{row.name} share"
        case "skill":
            return f"skill of {arm_in_words(row.name)} ({plain_name(row.round)})"
        case "contrast":
            return f"{labels.contrast_words(row.name)[0].lower()} ({plain_name(row.round)})"
        case "trait_mean":
            return f"mean of `{row.trait}`"
        case "trait_context":
            return f"mean of `{row.trait}` under `{row.name}`"
        case "trait_share":
            return f"{row.name} share of `{row.trait}`"
        case _:
            return f"skill of {arm_in_words(row.name)} on `{row.trait}` ({plain_name(row.round)})"


def _shift(tables: Tables, model: str, genre: str) -> Iterator[str]:
    parts = {row.part: row for row in tables.rows(f"FROM model_shift_shares {WHERE} AND headline", model, genre)}
    if "total" not in parts:
        return
    total = parts["total"]
    if total.size <= NO_SHIFT:
        yield "It does not move the answer activations."
        return
    contexts = tables.rows(f"FROM model_context_shifts {WHERE} AND headline ORDER BY rank", model, genre)
    count = max(1, min(NAMED, len(contexts) // 2))
    most = ", ".join(f"`{row.context_id}` ({row.total:.2f})" for row in contexts[:count])
    yield (
        f"It moves the answers most under {most}, and least under `{contexts[-1].context_id}` "
        f"({contexts[-1].total:.2f}). A shift of 1 is the distance between two queries' answers."
    )
    sentence = f"Over all cells, the shift is {total.size:.2f}"
    if "weights" in parts:
        sentence += f": the weights alone give {parts['weights'].size:.2f}, and the new text {parts['text'].size:.2f}"
    yield f"{sentence}."
    for part, subject in (("total", "the shift"), ("weights", "what the weights do")):
        if part in parts and (row := parts[part]).constant is not None:
            noise = "" if row.noise is None else f" The other {row.noise:.0%} is the noise of sampling."
            yield (
                f"Of {subject}, {row.constant:.0%} is the same in every cell, {row.context:.0%} depends on the "
                f"context, {row.query:.0%} on the query, and {row.interaction:.0%} on the two together.{noise}"
            )


def _traits(tables: Tables, model: str, genre: str) -> Iterator[str]:
    sql = f"""SELECT trait, round, count(*) AS contexts,
                     list((name, value) ORDER BY abs(value) DESC, rowid)
                         FILTER (verdict IN ('positive', 'negative')) AS changed
              FROM model_contrasts {WHERE} AND kind = 'trait_context' GROUP BY ALL ORDER BY min(rowid)"""
    for row in tables.rows(sql, model, genre):
        if row.changed:
            named = ", ".join(f"`{context}` ({value:+.2f})" for context, value in row.changed[:NAMED])
            yield (
                f"It changes `{row.trait}` ({plain_name(row.round)}) under {len(row.changed)} of {row.contexts} "
                f"contexts, most under {named}."
            )


def _retention(tables: Tables, model: str, genre: str) -> Iterator[str]:
    rows = tables.rows(f"FROM model_retention {WHERE} ORDER BY low IS NULL, own_skill DESC, rowid", model, genre)
    if not rows:
        return
    best = rows[0]
    if best.low is None:
        yield "Retention has no meaning here, since none of its own read-outs is surely better than the mean."
        return
    yield (
        f"The first model's map keeps {best.retention:.0%} ({best.low:.0%} to {best.high:.0%}) of the ambient skill "
        f"of its own, which is {best.own_skill:.3f} for {arm_in_words(best.arm)} ({plain_name(best.round)})."
    )


def _differences(tables: Tables, model: str, genre: str) -> Iterator[str]:
    sql = f"FROM model_contrasts {WHERE} AND headline AND kind != 'trait_context' ORDER BY rowid"
    rows = tables.rows(sql, model, genre)
    settled = [row for row in rows if row.verdict not in (INCONCLUSIVE, WITHHELD)]
    for row in settled[:NAMED]:
        yield (
            f"Its {difference_in_words(row)} is {row.second:.3f} rather than {row.first:.3f}: {row.value:+.3f} "
            f"({row.low:+.3f} to {row.high:+.3f})."
        )
    if rows:
        yield (
            f"The verdict is positive or negative in {len(settled)} of {len(rows)} paired differences, with no "
            "correction for their number. `model_contrasts` has them all."
        )
