"""Figures of the targets themselves."""

import altair as alt

from ctxq_assets.report.figures.skill import headline_rule, layer_axis
from ctxq_assets.report.figures.style import ARM_COLOURS, GREY, Chart, Plot
from ctxq_assets.report.reading import AT_HEADLINE, Tables
from ctxq_assets.stats.shares import SHARES

SHARE_COLOURS = dict(zip(SHARES, [*ARM_COLOURS[:2], GREY, ARM_COLOURS[2]]))


def shares(tables: Tables) -> Chart:
    one_share = """SELECT genre, layer, '{0}' AS source, {0} AS share, {0}_low AS low, {0}_high AS high,
                          if(space = 'pca', 'Principal components', 'Whole activation') AS space,
                          layer IN (SELECT layer FROM skill WHERE headline AND round = 'parent') AS headline
                   FROM variance_shares WHERE round = 'parent' AND {0} NOT NULL"""
    every_share = " UNION ALL ".join(one_share.format(name) for name in SHARES)
    plot = Plot(tables, f"FROM ({every_share}) ORDER BY space DESC, genre, layer, source")
    colours = {name: colour for name, colour in SHARE_COLOURS.items() if plot.rows.source.eq(name).any()}
    scale = alt.Scale(domain=list(colours), range=list(colours.values()))
    legend = alt.Legend(symbolOpacity=1)
    base = alt.Chart().encode(x=layer_axis(), color=alt.Color("source:N", scale=scale, title=None, legend=legend))
    axis = {"title": "Share of variance", "axis": alt.Axis(format="%")}
    bands = base.mark_area(opacity=0.15).encode(y=alt.Y("low:Q", **axis), y2="high:Q")
    lines = base.mark_line(point={"size": 14}).encode(
        y=alt.Y("share:Q", **axis), tooltip=plot.tooltip("source", "layer", "share", "low", "high")
    )
    return plot.grid(headline_rule(), bands, lines, row="space")


def context_strength(tables: Tables) -> Chart:
    sql = f"""SELECT genre, context_id, family, shift, changed, distance FROM target_shifts {AT_HEADLINE}
              JOIN answer_shifts USING (round, genre, context_id, family) WHERE round = 'parent' ORDER BY ALL"""
    plot = Plot(tables, sql)
    x = alt.X("distance:Q", title="Answer tokens not shared with the default's", axis=alt.Axis(format="%"))
    dots = alt.Chart().mark_point(filled=True, size=70, opacity=0.85)
    dots = dots.encode(
        x=x,
        y=alt.Y("shift:Q", title="Target shift"),
        color=alt.Color("family:N", title="Family", scale=alt.Scale(scheme="dark2")),
        shape=alt.Shape("family:N", title="Family"),
        tooltip=plot.tooltip("context_id", "family", "changed", "distance", "shift"),
    )
    return plot.grid(dots, row=None, height=220)
