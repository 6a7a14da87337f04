"""Figures of the targets themselves."""

import altair as alt

from ctxq_assets.report.figures.skill import headline_rule, layer_axis
from ctxq_assets.report.figures.style import ARM_COLOURS, GREY, Chart, Plot
from ctxq_assets.report.reading import AT_HEADLINE, Tables


def shares(tables: Tables) -> Chart:
    sql = """SELECT genre, layer, if(space = 'pca', 'Reduced space', 'Ambient space') AS space, source, share,
                    layer IN (SELECT layer FROM skill WHERE headline AND round = 'parent') AS headline
             FROM (UNPIVOT variance_shares ON context, query, interaction INTO NAME source VALUE share)
             WHERE round = 'parent' ORDER BY 3 DESC, genre, layer, source"""
    plot = Plot(tables, sql)
    scale = alt.Scale(domain=["context", "query", "interaction"], range=[*ARM_COLOURS[:2], GREY])
    lines = alt.Chart().mark_line(point={"size": 14})
    y, colour = (
        alt.Y("share:Q", title="Share of variance", axis=alt.Axis(format="%")),
        alt.Color("source:N", scale=scale, title=None),
    )
    lines = lines.encode(x=layer_axis(), y=y, color=colour, tooltip=plot.tooltip("source", "layer", "share"))
    return plot.grid(headline_rule(), lines, row="space")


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
