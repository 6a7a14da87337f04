"""Sentences on the direct path, and on how the joint map relates to the context's and the query's."""

from collections.abc import Iterator

from ctxq_assets.report.findings.skills import arm_in_words
from ctxq_assets.report.reading import Tables

UNCHANGED = 0.005


def about_the_direct_path(tables: Tables, genre: str) -> Iterator[str]:
    for best in tables.rows("FROM direct_skill WHERE genre = ? ORDER BY ambient_skill DESC, rowid LIMIT 1", genre):
        interval = "" if best.low is None else f" ({best.low:.3f} to {best.high:.3f})"
        yield (
            f"With the direct path, the best read-out of the whole activation is {arm_in_words(best.arm)} "
            f"({tables.round_name(best.round)}), at {best.ambient_skill:.3f}{interval}. Its ridge alone has "
            f"{best.ridge_skill:.3f}, and its parts with no fit {best.no_fit_skill:.3f}. It picks a cell's own answer "
            f"out of its fold {best.retrieval:.0%} of the time, against {best.chance:.1%} by chance."
        )


def about_the_three_maps(tables: Tables, genre: str) -> Iterator[str]:
    sql = """SELECT round, first(angle ORDER BY number) AS angle, first(chance ORDER BY number) AS chance
             FROM map_angles WHERE genre = ? AND first = 'context' AND second = 'query'
             GROUP BY round ORDER BY min(rowid)"""
    for closest in tables.rows(sql, genre):
        sentence = (
            f"What the context's map and the query's map write ({tables.round_name(closest.round)}) is "
            f"{closest.angle:.0f}° apart at the closest, against {closest.chance:.0f}° for random subspaces."
        )
        changes = tables.rows("FROM map_changes WHERE genre = ? AND round = ? ORDER BY rowid", genre, closest.round)
        if changes and all(row.change < UNCHANGED for row in changes):
            sentence += (
                " Fitting them together changes neither, since crossing contexts with queries decorrelates them."
            )
        elif changes:
            listed = " and ".join(f"the {row.part}'s by {row.change:.0%} (cosine {row.cosine:.2f})" for row in changes)
            sentence += f" Fitting them together changes {listed}."
        yield sentence
