"""Whether attention between the context and the query adds anything, and how sure that is."""

from collections.abc import Iterator
from typing import Any

from ctxq_assets.report.findings.contrasts import gap_in_words, headline_contrasts, reason_in_words, size_needed
from ctxq_assets.report.reading import Tables
from ctxq_assets.report.summary.answer import Answer
from ctxq_assets.stats.verdicts import INCONCLUSIVE, WITHHELD

QUESTION = "Does attention between them add anything that a linear read-out can see?"
SEEING, FULL = "from the query's tokens when they attend to the context", "from the whole prompt"
# The contrasts that can answer it, the most direct first: each one's round and name, and its two sides in words.
TESTS = {
    ("mixed", "mixing"): ("arm_qry_mix", SEEING, "when that attention is masked"),
    ("mixed", "mixing_vs_empty"): ("arm_qry_mix", SEEING, "when the query is run alone"),
    ("parent", "interaction"): ("arm_full", FULL, "from the context and the query run apart"),
}
HELD_OUT = {
    "both_unseen": "families and queries that it was not trained on",
    "unseen_query": "queries that it was not trained on, under these same contexts",
    "transfer": "a genre and families that it was not trained on",
}


def attention_test(tables: Tables, genre: str) -> Any:
    """Returns the row of the most direct contrast that has results, or None."""
    contrasts = {_key(row): row for row in headline_contrasts(tables, genre)}
    return next((contrasts[key] for key in TESTS if key in contrasts), None)


def about_attention(tables: Tables, genre: str) -> Answer:
    row = attention_test(tables, genre)
    if row is None:
        why = "The round `mixed` tests it, and has no results."
        return Answer(QUESTION, "Not tested yet.", [why], f"Does attention add anything? Not tested yet. {why}")
    arm, with_attention, without = TESTS[_key(row)]
    (skill,) = tables.rows("FROM skill WHERE headline AND (round, genre, arm) = (?, ?, ?)", row.round, genre, arm)
    evidence = (
        f"{skill.skill:.2f} {with_attention}, and {skill.skill - row.value:.2f} {without}: "
        f"a difference of {gap_in_words(row)}"
    )
    if row.layer != tables.headline_layer():
        evidence += f", at layer {row.layer}, where the round is pinned"
    sureness, beside = list(_how_sure(tables, row, skill.regime)), list(_beside_it(tables, row))
    sentences = [
        "A read-out predicts the answer activation from the prompt's activations. Its skill is the share of the "
        f"variance that it gets right, on {HELD_OUT[skill.regime]}. Skill is {evidence}.",
        " ".join(sureness),
        *beside,
    ]
    brief = f"Does attention add anything? {_lead(row)} A linear read-out's held-out skill is {evidence}."
    return Answer(QUESTION, _lead(row), sentences, " ".join([brief, *sureness[:1], *beside]))


def _key(row: Any) -> tuple[str, str]:
    """Returns a contrast's round and name. One with presentation (ii) stands in for that with (i)."""
    return row.round, row.name.removesuffix("_ii")


def _lead(row: Any) -> str:
    if row.verdict == "positive":
        return "Yes." if row.round == "mixed" else "It seems so."
    if row.verdict == "negative":
        return "No: the read-out is better without it."
    if row.verdict == INCONCLUSIVE and row.half_width and row.high is not None and row.high <= row.half_width:
        return "Little, if anything."
    return "This study cannot tell."


def _how_sure(tables: Tables, row: Any, regime: str) -> Iterator[str]:
    if row.verdict == WITHHELD:
        yield f"There is no verdict, since {reason_in_words(row.reason)}."
        return
    interval = "holds zero" if row.verdict == INCONCLUSIVE else "is clear of zero"
    yield f"How sure: that interval {interval}, and the difference is positive in {row.positive} families."
    if row.queries_needed and row.high - row.value > row.half_width:
        yield f"It would take about {size_needed(row)} to narrow it to ±{row.half_width:g}."
    if row.verdict == INCONCLUSIVE and regime != "unseen_query":
        sql = "FROM unseen_query_contrasts WHERE headline AND (round, genre, name) = (?, ?, ?)"
        for known in tables.rows(sql, row.round, row.genre, row.name):
            if known.verdict in ("positive", "negative"):
                yield f"For just these contexts, on new queries, the difference is settled: {gap_in_words(known)}."


def _beside_it(tables: Tables, row: Any) -> Iterator[str]:
    """Yields what keeps a reader from taking the answer for more than it is."""
    if row.round != "mixed":
        yield "This test is indirect. The direct one is in the round `mixed`, which has no results."
        return
    sql = "FROM contrasts WHERE headline AND round = 'mixed' AND name = 'stitch_matched' AND genre = ?"
    for stitched in tables.rows(sql, row.genre):
        if WITHHELD not in (row.verdict, stitched.verdict):
            doubt = ", which could be zero" if stitched.verdict == INCONCLUSIVE else ""
            yield f"Once the read-out is also given the context itself, attention adds {gap_in_words(stitched)}{doubt}."
