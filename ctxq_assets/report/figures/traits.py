"""Figures of the traits. Each trait has a strip of its own, with its own scale."""

from collections.abc import Callable

import altair as alt

from ctxq_assets.report.figures.style import GREY, INK, Chart, NothingToDraw, Plot
from ctxq_assets.report.reading import Tables

MOST_CONTEXTS, MOST_QUERIES, MOST_POINTS = 40, 60, 600
# The contexts at both ends of the ranking, where there are too many to show.
RANKED = f"""SELECT *, row_number() OVER by_mean AS place FROM trait_contexts
             SEMI JOIN trait_shares USING (round, genre, trait) WHERE round = 'parent'
             WINDOW by_mean AS (PARTITION BY genre, trait ORDER BY mean DESC, context_id)
             QUALIFY least(place, 1 + count(*) OVER (PARTITION BY genre, trait) - place) <= {MOST_CONTEXTS // 2}"""
# The answer's length is drawn only in a study that declares no trait of its own.
SHOWN = "(trait != 'length' OR NOT EXISTS (FROM trait_shares WHERE trait != 'length'))"


def heat_map(tables: Tables) -> Chart:
    sql = f"""WITH queries AS (
                  SELECT genre, trait, query_id, avg(value) AS query_mean FROM trait_cells WHERE round = 'parent'
                  GROUP BY genre, trait, query_id
                  QUALIFY row_number() OVER (PARTITION BY genre, trait ORDER BY hash(query_id)) <= {MOST_QUERIES})
              SELECT genre, trait, context_id, query_id, value
              FROM trait_cells JOIN ({RANKED}) USING (round, genre, trait, context_id)
              JOIN queries USING (genre, trait, query_id)
              WHERE {SHOWN} ORDER BY place, query_mean DESC, query_id"""

    def panel(plot: Plot, contexts: list[str], queries: list[str]) -> Chart:
        return (
            alt.Chart(width=min(560, 14 * len(queries)), height=alt.Step(11))
            .mark_rect()
            .encode(
                x=alt.X("query_id:N", sort=queries, title="Queries, by their mean", axis=alt.Axis(labelFontSize=8)),
                y=alt.Y("context_id:N", sort=contexts, title=None, axis=alt.Axis(labelFontSize=10)),
                color=alt.Color("value:Q", title="Value", scale=alt.Scale(scheme="viridis")),
                tooltip=plot.tooltip("context_id", "query_id", "value"),
            )
        )

    return _by_trait(Plot(tables, sql), panel, columns=1)


def contexts(tables: Tables) -> Chart:
    sql = f"SELECT genre, trait, context_id, family, mean, low, high FROM ({RANKED}) WHERE {SHOWN} ORDER BY place"

    def panel(plot: Plot, contexts: list[str], _: list[str]) -> Chart:
        base = alt.Chart().encode(y=alt.Y("context_id:N", sort=contexts, title=None, axis=alt.Axis(labelFontSize=10)))
        x = alt.X("mean:Q", title="Mean over queries", scale=alt.Scale(zero=False))
        dots = base.mark_circle(color=INK, opacity=1).encode(x=x, tooltip=plot.tooltip("context_id", "family", "mean"))
        return alt.layer(
            base.mark_rule(color=GREY).encode(x="low:Q", x2="high:Q"), dots, width=220, height=alt.Step(12)
        )

    return _by_trait(Plot(tables, sql), panel, columns=2)


def predicted(tables: Tables) -> Chart:
    sql = f"""SELECT genre, trait, context_id, query_id, actual, predicted FROM trait_cells
              WHERE round = 'parent' AND predicted NOT NULL AND {SHOWN}
              QUALIFY row_number() OVER (PARTITION BY genre, trait ORDER BY hash(context_id, query_id)) <= {MOST_POINTS}
              ORDER BY ALL"""

    def panel(plot: Plot, *_: list[str]) -> Chart:
        x = alt.X("actual:Q", title="Actual", scale=alt.Scale(zero=False))
        y = alt.Y("predicted:Q", title="Predicted", scale=alt.Scale(zero=False))
        tooltip = plot.tooltip("context_id", "query_id", "actual", "predicted")
        dots = alt.Chart().mark_circle(size=12, opacity=0.5, color=INK).encode(x=x, y=y, tooltip=tooltip)
        ends = {"x": "min(actual):Q", "y": "min(actual):Q", "x2": "max(actual):Q", "y2": "max(actual):Q"}
        return alt.layer(alt.Chart().mark_rule(color=GREY).encode(**ends), dots, width=200, height=200)

    return _by_trait(Plot(tables, sql), panel, columns=3)


def _by_trait(plot: Plot, panel: Callable[[Plot, list[str], list[str]], Chart], columns: int) -> Chart:
    """Draws a panel for each trait and genre, from its contexts and its queries in the order of the rows."""
    panels = []
    plot.rows["panel"] = plot.rows.groupby(["trait", "genre"]).ngroup()
    for number, rows in plot.rows.groupby("panel"):
        queries = rows.query_id.unique().tolist() if "query_id" in rows else []
        chart = panel(plot, rows.context_id.unique().tolist(), queries)
        chart = chart.transform_filter(alt.FieldEqualPredicate(field="panel", equal=int(number)))
        panels.append(chart.properties(title=f"{rows.trait.iloc[0]}, in {rows.genre.iloc[0]}"))
    if not panels:
        raise NothingToDraw
    chart = alt.concat(*panels, columns=columns, data=alt.NamedData("rows")).resolve_scale(color="independent")
    return plot.with_data(chart)
