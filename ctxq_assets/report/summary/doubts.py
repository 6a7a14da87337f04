"""What has failed, and what else a reader should know before trusting the answers."""

from collections import defaultdict
from collections.abc import Iterator

from ctxq_assets.report.findings.answers import warnings_about_the_answers
from ctxq_assets.report.findings.caveats import FIRST_ABSENT, notes, warnings_about_the_grid
from ctxq_assets.report.reading import Tables
from ctxq_assets.report.summary.attention import attention_test
from ctxq_assets.report.summary.variance import whole_shares

MOST_NAMED = 4
MOSTLY_CUT, MANY_EMPTY = 0.5, 0.05


def failures(tables: Tables) -> Iterator[str]:
    """Yields a sentence for each reason that results are out of date or have failed."""
    if out_of_date := tables.setting("out of date"):
        yield out_of_date
    for row in tables.rows(FIRST_ABSENT):
        if row.status == "failed":
            yield f"{row.partition or 'The study'} failed at `{row.asset}`, and is left out: {row.reason}."


def doubts(tables: Tables, genre: str | None) -> Iterator[str]:
    """Yields the doubts about the study, and about the answers for its leading genre. The gravest come first."""
    absent = defaultdict(list)
    for row in tables.rows(FIRST_ABSENT):
        if row.status != "failed":
            absent[row.status].append(row.partition or "the study")
    for status, partitions in absent.items():
        state = "not made yet" if status == "missing" else f"{status}, and left out"
        yield f"The results of {_listed(partitions)} are {state}."
    for row in tables.rows("SELECT DISTINCT pinned_by FROM partitions WHERE pinned_by NOT NULL ORDER BY ALL"):
        yield f"The round `{row.pinned_by}` is pinned: it keeps its earlier inputs and settings."
    yield from warnings_about_the_grid(tables.own_model)
    yield from warnings_about_the_answers(tables)
    warned = """SELECT gate, list("partition" ORDER BY rowid) AS partitions FROM gates WHERE status = 'warned'
                GROUP BY gate ORDER BY gate"""
    for row in tables.rows(warned):
        yield f"The check `{row.gate}` warned on {_listed(list(dict.fromkeys(row.partitions)))}."
    if genre:
        yield from _about_the_lead(tables.own_model, genre)
    yield from notes(tables)


def _about_the_lead(tables: Tables, genre: str) -> Iterator[str]:
    if (test := attention_test(tables, genre)) and test.deciding_family:
        yield (
            f"The family `{test.deciding_family}` decides the answer on attention: without it, the difference is "
            f"{test.value_without:+.3f}."
        )
    if (shares := whole_shares(tables, genre)) and shares.deciding_family:
        yield (
            f"Without the family `{shares.deciding_family}`, the context's share is {shares.context_without:.0%} "
            f"and the query's {shares.query_without:.0%}."
        )
    sql = """SELECT favg(cut::INT) AS cut, favg(empty::INT) AS blank FROM completions
             WHERE round = 'parent' AND genre = ? GROUP BY genre"""
    for answers in tables.rows(sql, genre):
        if answers.blank >= MANY_EMPTY:
            yield f"{answers.blank:.0%} of the answers are empty, and left out."
        if answers.cut >= MOSTLY_CUT:
            yield f"{answers.cut:.0%} of the answers were cut at the token cap, so this is about their openings."


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more
