"""Figures of compared models."""

import altair as alt

from ctxq_assets.report.figures.style import Chart, Plot
from ctxq_assets.report.reading import Tables

MOST_CONTEXTS, MOST_QUERIES = 60, 80
CELL = 14  # pixels


def shifts(tables: Tables) -> Chart:
    sql = f"""WITH cells AS (
                  SELECT model, genre, context_id, query_id, rank, s.total, s.weights, s.text,
                         avg(s.total ** 2) OVER (PARTITION BY model, genre, query_id)::FLOAT AS of_query
                  FROM model_shifts s JOIN model_context_shifts USING (model, genre, layer, context_id)
                  WHERE s.headline AND rank <= {MOST_CONTEXTS})
              FROM cells
              QUALIFY dense_rank() OVER (PARTITION BY model, genre ORDER BY of_query DESC, query_id) <= {MOST_QUERIES}
              ORDER BY model, genre, rank, query_id"""
    plot = Plot(tables, sql)
    plot.rows["panel"] = plot.rows.model + ", on " + plot.rows.genre
    # A scale that ends at the largest value would make rounding errors look like a pattern.
    scale = alt.Scale(scheme="orangered", domain=[0, max(0.1, float(plot.rows.total.max()))])
    cells = alt.Chart(alt.NamedData("rows")).mark_rect(cursor="pointer")
    cells = cells.encode(
        x=alt.X("query_id:N", sort=alt.EncodingSortField("of_query", "max", "descending"), title="Query"),
        y=alt.Y("context_id:N", sort=alt.EncodingSortField("rank", "min"), title="Context"),
        color=alt.Color("total:Q", scale=scale, title="Shift"),
        tooltip=plot.tooltip("context_id", "query_id", "total", "weights", "text"),
    )
    panels = [
        cells.transform_filter(alt.FieldEqualPredicate(field="panel", equal=name)).properties(
            title=alt.Title(name, anchor="start", fontSize=13), width=alt.Step(CELL), height=alt.Step(CELL)
        )
        for name in plot.order("panel")
    ]
    return plot.with_data(alt.vconcat(*panels))
