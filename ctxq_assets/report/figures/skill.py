"""Figures of held-out skill."""

import altair as alt

from ctxq_assets.report.figures.style import (
    GREY,
    HEIGHT,
    INK,
    Chart,
    Plot,
    skill_axis,
    zero_line,
)
from ctxq_assets.report.reading import AT_HEADLINE, Tables

BARS = """SELECT round, genre, arm, skill, low, high, ambient_skill, p_value, ceiling, null_low, null_high
          FROM skill WHERE headline"""
WITH_FAMILIES = """SELECT round, genre, regime, arm, family, f.skill, s.skill AS pooled
                   FROM family_skill f JOIN skill s USING (round, genre, regime, arm, layer)"""
# Presentation (ii) is shown only where it stands in for (i).
MAIN_ARMS = """(arm NOT SIMILAR TO 'arm_(qry|concat)_iii?' OR
                (arm LIKE '%\\_ii' ESCAPE '\\' AND NOT EXISTS (FROM skill WHERE arm = 'arm_qry_i')))"""


def _bars(plot: Plot, label_after: list[str], *more: Chart) -> Chart:
    base = alt.Chart().encode(y=plot.y("arm"))
    tooltip = plot.tooltip("arm", "true_skill", "ambient_skill", "p_value", "ceiling")
    plot.rows["label_at"] = plot.rows[label_after].max(axis=1).clip(lower=0)
    plot.rows["room"] = plot.rows.label_at + 0.17 * (plot.rows.label_at.max() - min(0, plot.rows.low.min()))
    return plot.strips(
        base.mark_bar().encode(x=skill_axis(), color=plot.colour(), tooltip=tooltip),
        base.mark_rule(color=INK).encode(x="low:Q", x2="high:Q"),
        base.mark_text(align="left", dx=4, fontSize=10).encode(
            x="label_at:Q", text=alt.Text("true_skill:Q", format=".3f")
        ),
        base.mark_point(opacity=0).encode(x="room:Q"),
        *(layer.encode(y=plot.y("arm")) for layer in more),
    )


def headline(tables: Tables) -> Chart:
    return _bars(
        Plot(tables, BARS),
        ["high", "ceiling"],
        alt.Chart().mark_bar(color=GREY, opacity=0.55).encode(x="null_low:Q", x2="null_high:Q"),
        alt.Chart().mark_tick(color=INK, thickness=2).encode(x="ceiling:Q"),
    )


def presentations(tables: Tables) -> Chart:
    return _bars(Plot(tables, f"{BARS} AND arm SIMILAR TO 'arm_(qry|concat)_i+'"), ["high"])


def families(tables: Tables) -> Chart:
    plot = Plot(tables, f"{WITH_FAMILIES} WHERE headline")
    base, tooltip = alt.Chart().encode(y=plot.y("arm")), plot.tooltip("arm", "family", "true_skill")
    shape = alt.Shape("family:N", title="Family")
    dots = base.mark_point(filled=True, size=45, opacity=0.85).encode(
        x=skill_axis(), color=plot.colour(), shape=shape, tooltip=tooltip
    )
    return plot.strips(zero_line(), dots, base.mark_tick(color=INK).encode(x="min(pooled):Q"))


def _bars_with_dots(plot: Plot, within: str | None = None) -> list[Chart]:
    base = alt.Chart().encode(y=plot.y("arm"))
    shade = {}
    if within:
        base = base.encode(yOffset=alt.YOffset(f"{within}:N", sort=plot.order(within)))
        scale = alt.Scale(domain=plot.order(within), range=[1, 0.3])
        shade = {"opacity": alt.Opacity(f"{within}:O", scale=scale, title="From top to bottom")}
    pooled = alt.Tooltip("min(pooled):Q", title="skill", format=".3f")
    return [
        base.mark_bar().encode(
            x=skill_axis("min(pooled)"), color=plot.colour(), tooltip=["arm:N", "regime:N", pooled], **shade
        ),
        base.mark_circle(color=INK, size=12).encode(
            x="skill:Q", tooltip=plot.tooltip("arm", "regime", "family", "true_skill")
        ),
    ]


def regimes(tables: Tables) -> Chart:
    plot = Plot(tables, f"{WITH_FAMILIES} {AT_HEADLINE} WHERE regime != 'transfer' AND {MAIN_ARMS}")
    return plot.strips(*_bars_with_dots(plot, "regime"), step=11)


def transfer(tables: Tables) -> Chart:
    plot = Plot(tables, f"{WITH_FAMILIES} WHERE headline AND regime = 'transfer'")
    return plot.strips(*_bars_with_dots(plot))


def rounds(tables: Tables) -> Chart:
    plot = Plot(tables, f"{BARS} AND {MAIN_ARMS} QUALIFY count(*) OVER (PARTITION BY genre, arm) > 1")
    base = alt.Chart().encode(
        y=plot.y("arm"), yOffset=alt.YOffset("round:N", sort=plot.order("round")), color=plot.colour()
    )
    shape, tooltip = (
        alt.Shape("round:N", sort=plot.order("round"), title="Round"),
        plot.tooltip("arm", "round", "true_skill"),
    )
    dots = base.mark_point(filled=True, size=70, opacity=1).encode(x=skill_axis(), shape=shape, tooltip=tooltip)
    return plot.grid(zero_line(), dots, base.mark_rule().encode(x="low:Q", x2="high:Q"), row=None, height=alt.Step(15))


def layers(tables: Tables) -> Chart:
    sql = """SELECT round, genre, arm, layer, skill, p_sweep, headline, band FROM skill
             JOIN (SELECT round, genre, max(skill) AS band FROM null_bands WHERE percentile = 97.5 GROUP BY ALL)
             USING (round, genre) WHERE p_value NOT NULL ORDER BY skill.rowid"""
    plot = Plot(tables, sql)
    x, y = layer_axis(), alt.Y("skill:Q", title="Held-out skill")
    tooltip = plot.tooltip("arm", "layer", "true_skill", "p_sweep")
    lines = (
        alt.Chart()
        .mark_line(point={"size": 12}, strokeWidth=1.5)
        .encode(x=x, y=y, color=plot.colour(True), tooltip=tooltip)
    )
    band = alt.Chart().mark_rule(color=INK, strokeDash=[4, 3]).encode(y="max(band):Q")
    return plot.grid(headline_rule(), band, lines, height=HEIGHT + 20)


def layer_axis() -> alt.X:
    return alt.X(
        "layer:Q",
        title="Layer",
        axis=alt.Axis(tickMinStep=1, labelExpr="datum.value % 1 ? '' : datum.value"),
        scale=alt.Scale(zero=False, nice=False, padding=5),
    )


def headline_rule() -> Chart:
    return alt.Chart().transform_filter("datum.headline").mark_rule(color=GREY).encode(x="min(layer):Q")


def predicted(tables: Tables) -> Chart:
    sql = f"""SELECT round, arm, context_id, query_id,
                     predicted::DECIMAL(18, 3) AS predicted, actual::DECIMAL(18, 3) AS actual
              FROM predictions SEMI JOIN skill USING (round, genre)
              WHERE genre = (SELECT genre FROM skill ORDER BY rowid LIMIT 1) AND round IN ('parent', 'pooled', 'mixed')
                AND arm SIMILAR TO 'arm_(concat.*|full|qry_mix)' AND {MAIN_ARMS}
              QUALIFY row_number() OVER (PARTITION BY round, arm ORDER BY hash(context_id, query_id)) <= 1000
              ORDER BY arm, round, context_id, query_id"""
    plot = Plot(tables, sql)
    plot.rows["read"] = plot.rows.arm.str.startswith("Stitched").map({True: "Stitched pair", False: "One vector"})
    reach = 1.1 * float(plot.rows.actual.abs().max())
    scale, tooltip = (
        alt.Scale(domain=[-reach, reach], clamp=True),
        plot.tooltip("context_id", "query_id", "actual", "predicted"),
    )
    x, y = (
        alt.X("actual:Q", title="Actual", scale=scale),
        alt.Y("predicted:Q", title="Predicted", scale=scale),
    )
    dots = alt.Chart().mark_circle(size=12, opacity=0.5).encode(x=x, y=y, color=plot.colour(True), tooltip=tooltip)
    ends = {"x": alt.datum(-reach), "y": alt.datum(-reach), "x2": alt.datum(reach), "y2": alt.datum(reach)}
    diagonal = alt.Chart().transform_aggregate(rows="count()").mark_rule(color=GREY).encode(**ends)
    return plot.grid(dots, diagonal, row="read", column="round", height=200)
