"""Figures of the ridge penalty and the rules that choose it."""

import altair as alt

from ctxq_assets.report.figures.style import HEIGHT, INK, Chart, Plot, skill_axis, zero_line
from ctxq_assets.report.reading import Tables

MOST_FOLD_DOTS = 28


def _penalty_axis() -> alt.X:
    ticks = alt.Axis(values=[10.0**power for power in range(-2, 7, 2)], format="~e")
    return alt.X("penalty:Q", title="Penalty", scale=alt.Scale(type="log", padding=8, nice=False), axis=ticks)


def ladder(tables: Tables) -> Chart:
    sql = "FROM ladder SEMI JOIN (FROM skill WHERE headline) USING (round, genre, regime, layer) ORDER BY rowid"
    plot = Plot(tables, sql)
    y, tooltip = alt.Y("skill:Q", title="Held-out skill"), plot.tooltip("arm", "penalty", "true_skill")
    lines = alt.Chart().mark_line(point={"size": 14}, strokeWidth=1.5)
    return plot.grid(
        zero_line("y"),
        lines.encode(x=_penalty_axis(), y=y, color=plot.colour(True), tooltip=tooltip),
        height=HEIGHT,
    )


def _by_rule(plot: Plot) -> Chart:
    """Each genre and round is a strip, and the rules are its columns."""
    plot.rows["panel"] = plot.rows.genre + ": " + plot.rows["round"]
    return alt.Chart().encode(y=plot.y("arm"))


def rules(tables: Tables) -> Chart:
    sql = f"""SELECT round, genre, arm, selection, family, query_fold, f.skill, r.skill AS pooled
              FROM selection_folds f JOIN selection_rules r USING (round, genre, arm, selection)
              QUALIFY row_number() OVER (PARTITION BY round, genre, arm, selection ORDER BY f.rowid) <= {MOST_FOLD_DOTS}
              ORDER BY f.rowid"""
    plot = Plot(tables, sql)
    base = _by_rule(plot)
    pooled = alt.Tooltip("min(pooled):Q", title="skill", format=".3f")
    bars = base.mark_bar().encode(x=skill_axis("min(pooled)"), color=plot.colour(), tooltip=["arm:N", pooled])
    dots = base.mark_circle(color=INK, size=6, opacity=0.5).encode(
        x="skill:Q", tooltip=plot.tooltip("family", "query_fold", "true_skill")
    )
    return plot.strips(bars, dots, row="panel", column="selection", step=14)


def choices(tables: Tables) -> Chart:
    sql = """SELECT round, genre, arm, selection, penalty, count(*) AS folds FROM selection_folds
             WHERE selection NOT LIKE 'fixed%' GROUP BY ALL ORDER BY min(rowid)"""
    plot = Plot(tables, sql)
    size, tooltip = (
        alt.Size("folds:Q", title="Folds", scale=alt.Scale(range=[0, 160])),
        plot.tooltip("arm", "penalty", "folds"),
    )
    circles = (
        _by_rule(plot).mark_circle(opacity=1).encode(x=_penalty_axis(), size=size, color=plot.colour(), tooltip=tooltip)
    )
    return plot.strips(circles, row="panel", column="selection", step=14)
