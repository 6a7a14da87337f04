"""Sentences on each arm's held-out skill."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from ctxq_assets.report import labels
from ctxq_assets.report.reading import Tables
from ctxq_assets.stats.verdicts import ALPHA


def about_the_skills(tables: Tables, genre: str) -> Iterator[str]:
    rows = tables.rows("FROM skill WHERE headline AND genre = ? ORDER BY rowid", genre)
    if not rows:
        return
    for round_, of_round in groupby(rows, lambda row: row.round):
        skills = "; ".join(f"{arm_in_words(row.arm)} {row.skill:.3f}" for row in _main_arms(list(of_round)))
        yield f"Held-out skill, {tables.round_label(round_).lower()}: {skills}."
    yield against_null_and_zero(rows)
    for family, count in Counter(row.deciding_family for row in rows if row.deciding_family).most_common():
        decided = [row for row in rows if row.deciding_family == family]
        furthest = max(decided, key=lambda row: abs(row.skill_without - row.skill))
        yield (
            f"The family `{family}` alone decides {count} of them. Without it, {arm_in_words(furthest.arm)} "
            f"({tables.round_name(furthest.round)}) has {furthest.skill_without:.3f} rather than {furthest.skill:.3f}."
        )
    for row in rows:
        if row.above_ceiling:
            yield f"{row.round}/{row.arm} passes its in-sample ceiling ({row.skill:.3f} against {row.ceiling:.3f})."


def against_null_and_zero(rows: list[Any]) -> str:
    """Counts the read-outs that beat their null on this grid, and those that should work on another too."""
    significant = sum(row.p_value is not None and row.p_value <= ALPHA for row in rows)
    above_zero = sum(row.low is not None and row.low > 0 for row in rows)
    return (
        f"Of {len(rows)} read-outs, {significant} beat their permutation null (p ≤ {ALPHA}), "
        f"and {above_zero} have an interval above zero."
    )


def arm_in_words(arm: str) -> str:
    return labels.ARMS.get(arm, arm).lower()


def _main_arms(rows: list[Any]) -> list[Any]:
    """Leaves out presentations (ii) and (iii) of an arm that is there with (i)."""
    arms = {row.arm for row in rows}
    return [row for row in rows if not (re.search("_iii?$", row.arm) and re.sub("_i+$", "_i", row.arm) in arms)]
