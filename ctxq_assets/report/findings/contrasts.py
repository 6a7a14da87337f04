"""Sentences on the contrasts: what they say, what would settle them, and which family they hang on."""

import re
from collections.abc import Iterator
from typing import Any

from ctxq_assets.report import labels
from ctxq_assets.report.findings.skills import against_null_and_zero, arm_in_words
from ctxq_assets.report.reading import AT_HEADLINE, Tables
from ctxq_assets.stats.verdicts import INCONCLUSIVE, WITHHELD

PRIMARY_FIRST = "ORDER BY name != 'mixing', rowid"


def headline_contrasts(tables: Tables, genre: str) -> list[Any]:
    """Returns a genre's contrasts, the primary one first. Each says in how many families it is `positive`."""
    sql = f"""SELECT *, (SELECT count_if(f.value > 0) || ' of ' || count(*) FROM family_contrasts f
                         WHERE (f.round, f.genre, f.name, f.layer) = (c.round, c.genre, c.name, c.layer)) AS positive
              FROM contrasts c WHERE headline AND genre = ? {PRIMARY_FIRST}"""
    return tables.rows(sql, genre)


def about_the_contrasts(tables: Tables, genre: str) -> Iterator[str]:
    withheld: dict[str, list[str]] = {}
    for row in headline_contrasts(tables, genre):
        name, round_ = labels.contrast_words(row.name)[0], tables.round_name(row.round)
        if row.reason:
            withheld.setdefault(reason_in_words(row.reason), []).append(f"{name.lower()} ({round_}, {row.value:+.3f})")
            continue
        sentence = (
            f"{name} ({round_}): {meaning(row)}. The gap is {gap_in_words(row)}, positive in {row.positive} families"
        )
        if row.fraction_closed is not None and 0 <= row.fraction_closed <= 1:  # 0.1.0 stored any fraction
            sentence += f"; {row.fraction_closed:.0%} of the earlier gap closed"
        sentence += "."
        if row.deciding_family:
            sentence += (
                f" The family `{row.deciding_family}` decides this: without it, the gap is {row.value_without:+.3f}."
            )
        if row.limited_by:
            sentence += f" {what_it_needs(row)}"
        yield sentence
    for reason, names in withheld.items():
        yield f"No verdict on {'; '.join(names)}, since {reason}."
    for row in tables.rows(f"FROM decomposability {AT_HEADLINE} WHERE genre = ? ORDER BY rowid", genre):
        subject = f"Decomposability ({tables.round_name(row.round)})"
        if row.defined:
            yield f"{subject} is {row.value:.2f} ({row.low:.2f} to {row.high:.2f})."
        else:
            yield f"{subject} is undefined: {row.reason or 'the full prompt gains too little over the best part'}."


def about_new_queries(tables: Tables, genre: str) -> Iterator[str]:
    """Yields the results for known contexts on new queries, unless those are the headline results."""
    rounds = "round IN (SELECT round FROM skill WHERE headline AND genre = $1 AND regime != 'unseen_query')"
    where = f"WHERE headline AND genre = $1 AND {rounds}"
    skills = tables.rows(f"FROM unseen_query_skill {where} ORDER BY skill DESC, rowid", genre)
    if not skills:
        return
    best = skills[0]
    yield (
        f"For these same contexts on new queries, the best read-out is {arm_in_words(best.arm)} "
        f"({tables.round_name(best.round)}), at {best.skill:.3f} ({best.low:.3f} to {best.high:.3f}). "
        f"{against_null_and_zero(skills)}"
    )
    contrasts = tables.rows(f"FROM unseen_query_contrasts {where} {PRIMARY_FIRST}", genre)
    unsettled = [row for row in contrasts if row.verdict in (INCONCLUSIVE, WITHHELD)]
    for row in contrasts:
        if row not in unsettled:
            yield f"On new queries ({tables.round_name(row.round)}), {meaning(row)}: {_named_gap(row)}."
    if unsettled:
        yield f"On new queries, {len(unsettled)} of {len(contrasts)} contrasts are inconclusive or withheld."


def meaning(row: Any) -> str:
    _, positive, negative = labels.contrast_words(row.name)
    return {"positive": positive, "negative": negative}.get(row.verdict, row.verdict)


def gap_in_words(row: Any) -> str:
    if row.low is None:
        return f"{row.value:+.3f}"
    return f"{row.value:+.3f} ({row.low:+.3f} to {row.high:+.3f})"


def _named_gap(row: Any) -> str:
    """A built-in contrast is known by its meaning, but one of the user's own needs its name."""
    name = labels.contrast_words(row.name)[0]
    return f"`{name}` is {gap_in_words(row)}" if name == row.name else gap_in_words(row)


def what_it_needs(row: Any) -> str:
    wanted, limit = f"±{row.half_width:g}", f"{row.limited_by.capitalize()} limit it"
    if row.high is not None and row.high - row.value <= row.half_width:
        return f"{limit}, but it is already within {wanted}, so any gap is small."
    if row.queries_needed is None:
        return f"{limit}, and no study of a practical size is likely to reach {wanted}."
    if row.families_needed is None:
        return f"{limit}: about {_rounded(row.queries_needed)} would give {wanted}."
    size = size_needed(row)
    if row.deciding_family:
        return f"{limit}: if such a family stays as common, about {size} would give {wanted}."
    return f"{limit}: about {size} would give {wanted}."


def size_needed(row: Any) -> str:
    """Returns the size of study that would bring a contrast's interval to the width that is wanted."""
    queries = f"{_rounded(row.queries_needed)} queries"
    return queries if row.families_needed is None else f"{_rounded(row.families_needed)} families and {queries}"


def _rounded(count: int) -> str:
    """A projection is not good to more than two digits."""
    return f"{round(count, 2 - len(str(count))):,}"


def reason_in_words(reason: str) -> str:
    def words(match: re.Match[str]) -> str:
        round_, arm = match.groups()
        return f"{round_} {arm_in_words(arm)}" if round_ else arm_in_words(arm)

    return re.sub(r"(?:(\w+)/)?(arm_\w+)", words, reason)
