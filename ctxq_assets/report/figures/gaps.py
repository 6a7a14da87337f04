"""Figures of paired contrasts."""

import altair as alt

from ctxq_assets.report.figures.skill import headline_rule, layer_axis
from ctxq_assets.report.figures.style import GREY, INK, Chart, Plot, zero_line
from ctxq_assets.report.reading import AT_HEADLINE, Tables

REACH = 1  # a gap with a collapsed arm is drawn at this size
VERDICTS = {"positive": "#1b7f4b", "negative": "#c8372d", "inconclusive": INK, "withheld": "#c3c9d0"}
GAP = "Difference in skill"


def _plot(tables: Tables, sql: str) -> Plot:
    plot = Plot(tables, sql)
    plot.rows["true_value"] = plot.rows.value
    bounded = [column for column in plot.rows if column == "value" or column.endswith(("low", "high"))]
    plot.rows[bounded] = plot.rows[bounded].clip(-REACH, REACH)
    return plot


def overall(tables: Tables) -> Chart:
    columns = "round, genre, name, formula, value, low, high, registered_low, registered_high, verdict, reason"
    plot = _plot(tables, f"SELECT {columns} FROM contrasts WHERE headline")
    base, tooltip = (
        alt.Chart().encode(y=plot.y("name")),
        plot.tooltip("formula", "true_value", "low", "high", "verdict", "reason"),
    )
    colour = alt.Color(
        "verdict:N", title="Verdict", scale=alt.Scale(domain=list(VERDICTS), range=list(VERDICTS.values()))
    )
    return plot.strips(
        zero_line(),
        base.mark_rule(color=GREY, yOffset=6).encode(x="registered_low:Q", x2="registered_high:Q"),
        base.mark_rule(strokeWidth=2).encode(x="low:Q", x2="high:Q", color=colour),
        base.mark_circle(size=55, opacity=1).encode(x=alt.X("value:Q", title=GAP), color=colour, tooltip=tooltip),
        step=24,
    )


def by_family(tables: Tables) -> Chart:
    plot = _plot(tables, f"SELECT round, genre, name, family, value FROM family_contrasts {AT_HEADLINE} ORDER BY rowid")
    shape, tooltip = alt.Shape("family:N", title="Family"), plot.tooltip("name", "family", "true_value")
    dots = alt.Chart().mark_point(color=INK, size=35, strokeWidth=1)
    dots = dots.encode(x=alt.X("value:Q", title=GAP), y=plot.y("name"), shape=shape, tooltip=tooltip)
    return plot.strips(zero_line(), dots, step=24)


def by_layer(tables: Tables) -> Chart:
    plot = _plot(tables, "SELECT round, genre, name, layer, headline, value, low, high, round AS short FROM contrasts")
    plot.rows["name"] += " (" + plot.rows.short + ")"
    base, tooltip = (
        alt.Chart().encode(x=layer_axis()),
        plot.tooltip("name", "layer", "true_value", "low", "high"),
    )
    band = base.mark_area(color=GREY, opacity=0.3).encode(y="low:Q", y2="high:Q")
    line = base.mark_line(color=INK, strokeWidth=1.5, point={"size": 10, "color": INK})
    line = line.encode(y=alt.Y("value:Q", title=None, axis=alt.Axis(tickCount=3)), tooltip=tooltip)
    return plot.grid(zero_line("y"), headline_rule(), band, line, row="name", height=60).resolve_scale(y="independent")


def dilution(tables: Tables) -> Chart:
    sql = f"""SELECT genre, family || ' (' || length || ' tokens)' AS family, value,
                     if(round = 'pooled', 'arm_full', 'arm_concat_mix') AS arm
              FROM family_contrasts {AT_HEADLINE}
              JOIN (SELECT family, avg(tokens)::INT AS length FROM contexts GROUP BY ALL) USING (family)
              WHERE round || '/' || name SIMILAR TO '(pooled/interaction|mixed/stitch_best)(_ii)?'
              ORDER BY length, 2, genre, arm"""
    plot = _plot(tables, sql)
    x, tooltip = (
        alt.X("value:Q", title="Skill minus the stitched pair's"),
        plot.tooltip("family", "arm", "true_value"),
    )
    bars = (
        alt.Chart()
        .mark_bar()
        .encode(x=x, y=plot.y("family"), yOffset="arm:N", color=plot.colour(True), tooltip=tooltip)
    )
    return plot.grid(bars, zero_line(), row=None, height=alt.Step(13))
