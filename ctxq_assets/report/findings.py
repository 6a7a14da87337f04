"""The results in plain sentences, computed from the tables."""

import re
from collections.abc import Iterator

import pandas as pd

from ctxq_assets.report import labels
from ctxq_assets.report.reading import AT_HEADLINE, Tables
from ctxq_assets.stats.verdicts import ALPHA

WEAK_CHANGE = 0.5


def findings(tables: Tables) -> dict[str, list[str]]:
    """Returns sentences under headings."""
    sections = {}
    if out_of_date := tables.setting("out of date"):
        sections["Out of date"] = [out_of_date]
    for genre in tables.genres:
        skill = tables("SELECT * FROM skill WHERE headline AND genre = ?", genre)
        sentences = list(_about_the_targets(tables, genre))
        if len(skill):
            sentences += [*_about_the_reads(tables, skill), *_about_the_contrasts(tables, genre)]
        kind = ", a transfer test" if skill.regime.eq("transfer").any() else ""
        layer = f", at layer {tables.headline_layer}" if len(skill) and tables.headline_layer else ""
        sections[f"Genre {genre}{kind}{layer}"] = sentences + list(_about_the_answers(tables, genre))
    sections["What is left out, pinned or in doubt"] = list(_caveats(tables))
    return {heading: sentences for heading, sentences in sections.items() if sentences}


def _about_the_targets(tables: Tables, genre: str) -> Iterator[str]:
    sql = f"FROM variance_shares {AT_HEADLINE} WHERE genre = ? AND space = 'pca'"
    for row in tables.rows(sql, genre):
        whose = "" if row.round == "parent" else f"For the targets of round {tables.round_name(row.round)}: "
        yield (
            f"{whose}The query accounts for {row.query:.0%} of the variance of the answer activation, the context for "
            f"{row.context:.0%}, and their interaction for {row.interaction:.0%} (in sample)."
        )


def _about_the_reads(tables: Tables, skill: pd.DataFrame) -> Iterator[str]:
    for name, rows in skill.groupby("round", sort=False):
        minor = rows.arm.str.endswith(("_ii", "_iii")) & rows.arm.str.replace(r"_i+$", "_i", regex=True).isin(rows.arm)
        reads = "; ".join(f"{labels.ARMS.get(r.arm, r.arm).lower()} {r.skill:.3f}" for r in rows[~minor].itertuples())
        yield f"Held-out skill, {tables.round_label(name).lower()}: {reads}."
    yield f"{(skill.p_value <= ALPHA).sum()} of {len(skill)} read-outs beat their permutation null (p ≤ {ALPHA})."
    for row in skill[skill.above_ceiling].itertuples():
        yield f"{row.round}/{row.arm} passes its in-sample ceiling ({row.skill:.3f} against {row.ceiling:.3f})."


def _arm_in_words(round_: str | None, arm: str) -> str:
    return f"{f'{round_} ' if round_ else ''}{labels.ARMS.get(arm, arm).lower()}"


def _about_the_contrasts(tables: Tables, genre: str) -> Iterator[str]:
    sql = """SELECT *, (SELECT count_if(f.value > 0) || ' of ' || count(*) FROM family_contrasts f
                        WHERE (f.round, f.genre, f.name, f.layer) = (c.round, c.genre, c.name, c.layer)) AS positive
             FROM contrasts c WHERE headline AND genre = ? ORDER BY name != 'mixing', rowid"""
    withheld: dict[str, list[str]] = {}
    for row in tables.rows(sql, genre):
        name, positive, negative = labels.contrast_words(row.name)
        round_ = tables.round_name(row.round)
        if row.reason:
            reason = re.sub(r"(?:(\w+)/)?(arm_\w+)", lambda arm: _arm_in_words(arm[1], arm[2]), row.reason)
            withheld.setdefault(reason, []).append(f"{name.lower()} ({round_}, {row.value:+.3f})")
            continue
        meaning = {"positive": positive, "negative": negative}.get(row.verdict, row.verdict)
        closed = "" if row.fraction_closed is None else f"; {row.fraction_closed:.0%} of the earlier gap closed"
        yield (
            f"{name} ({round_}): {meaning}. The gap is {row.value:+.3f} ({row.low:+.3f} to {row.high:+.3f}), "
            f"positive in {row.positive} families{closed}."
        )
    yield from (f"No verdict on {'; '.join(names)}, since {reason}." for reason, names in withheld.items())
    sql = f"FROM decomposability {AT_HEADLINE} WHERE genre = ? ORDER BY rowid"
    for row in tables.rows(sql, genre):
        round_ = tables.round_name(row.round)
        if row.defined:
            yield f"Decomposability ({round_}) is {row.value:.2f} ({row.low:.2f} to {row.high:.2f})."
        else:
            yield (
                f"Decomposability ({round_}) is undefined: the full prompt's gain over the best single part, "
                f"{row.denominator:+.3f}, is not above {row.guard:.3f}."
            )


def _about_the_answers(tables: Tables, genre: str) -> Iterator[str]:
    sql = """SELECT round, count(*) AS cells, favg(cut::INT) AS cut, favg(empty::INT) AS blank,
                    count_if(imported)::INT AS imported
             FROM completions WHERE genre = ? GROUP BY round ORDER BY min(rowid)"""
    for row in tables.rows(sql, genre):
        yield (
            f"Of {row.cells:,} answers ({row.round}), {row.cut:.1%} were cut at the token cap and kept, and "
            f"{row.blank:.1%} were empty and left out{f'; {row.imported:,} were imported' * bool(row.imported)}."
        )
    default = tables.setting("default context")
    shifts = tables("FROM answer_shifts WHERE genre = ? AND round = 'parent' AND context_id != ?", genre, default)
    if len(shifts):
        yield (
            f"The other contexts change {shifts.changed.mean():.0%} of the answers that `{default}` gives. "
            f"{(shifts.changed < WEAK_CHANGE).sum()} of {len(shifts)} change fewer than half of them."
        )
    elif default == "none":
        yield "Context strength is not shown: name a `default_context` to compare the others with."


def _caveats(tables: Tables) -> Iterator[str]:
    first_absent = """FROM partitions WHERE status != 'current'
                      QUALIFY row_number() OVER (PARTITION BY "partition" ORDER BY status != 'failed', rowid) = 1
                      ORDER BY status != 'failed', rowid"""
    for row in tables.rows(first_absent):
        yield f"{row.partition or 'The study'} is left out from `{row.asset}` on, which is {row.status}: {row.reason}."
    for row in tables.rows("SELECT DISTINCT round, pinned_by FROM partitions WHERE pinned_by NOT NULL ORDER BY ALL"):
        yield (
            f"Round {row.round} is pinned{f' through {row.pinned_by}' * (row.round != row.pinned_by)}: "
            "its fits and contrasts use the frozen revisions of its ancestors, "
            "which may differ from those rounds as they are shown here."
        )
    for row in tables.rows("FROM gates WHERE status = 'warned'"):
        yield f"The {row.gate} gate warned on {row.asset}/{row.partition}: {row.detail}."
    notes = tables.rows("SELECT note FROM notes GROUP BY note ORDER BY min(rowid)")
    yield from (row.note for row in notes if row.note != tables.setting("out of date"))
