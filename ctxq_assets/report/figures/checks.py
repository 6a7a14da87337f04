"""Histograms of the gates' cosines."""

import altair as alt

from ctxq_assets.report.figures.style import GREY, Chart, Plot
from ctxq_assets.report.reading import Tables

FINEST = -12


def _histogram(tables: Tables, cosines: str, row: str, unit: str) -> Chart:
    """On a log scale of 1 - cosine, since honest rows differ from 1 by anything from 1e-12 to 1e-3."""
    sql = f"""SELECT genre, {row}, floor(2 * log10(greatest(1 - cosine, 1e{FINEST}))) / 2 AS start, start + 0.5 AS stop,
                     count(*) AS {unit}, min(cosine) AS lowest_cosine FROM ({cosines}) GROUP BY ALL ORDER BY ALL"""
    plot = Plot(tables, sql)
    axis = alt.Axis(values=list(range(FINEST, 1, 2)), labelExpr="'1e' + datum.value")
    x = alt.X("start:Q", title="1 - cosine", scale=alt.Scale(domain=[FINEST, 0.5], nice=False), axis=axis)
    y = alt.Y(f"{unit}:Q", title=unit.capitalize(), axis=alt.Axis(tickMinStep=1))
    bars = (
        alt.Chart()
        .mark_rect(color=GREY)
        .encode(x=x, x2="stop:Q", y=y, y2=alt.datum(0), tooltip=[f"{unit}:Q", "lowest_cosine:Q"])
    )
    limit = alt.Chart().transform_aggregate(rows="count()").mark_rule(color="#c8372d").encode(x=alt.datum(-2))
    return plot.grid(bars, limit, row=row, height=110).resolve_scale(y="independent")


def regeneration(tables: Tables) -> Chart:
    cells = """SELECT genre, '{}' AS summary, {}(cosine) AS cosine FROM regeneration
               GROUP BY round, genre, context_id, query_id"""
    return _histogram(
        tables,
        f"{cells.format('Mean of layers', 'avg')} UNION ALL {cells.format('Lowest layer', 'min')}",
        "summary",
        "cells",
    )


def identity(tables: Tables) -> Chart:
    scores = "SELECT genre, replace(gate, '_', ' ') AS gate, cosine FROM gate_scores WHERE gate != 'regeneration'"
    return _histogram(tables, scores, "gate", "checked")
