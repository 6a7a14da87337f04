"""Figures of the traits."""

from ctxq_assets.report.figures import layouts
from ctxq_assets.report.figures.drawing import Drawing
from ctxq_assets.report.figures.marks import GREY, INK, mark, number, tooltip
from ctxq_assets.report.figures.rows import labelled_rows
from ctxq_assets.report.figures.targets import OF_A_ROOT_ROUND
from ctxq_assets.report.reading import Tables

MOST_CONTEXTS, MOST_QUERIES, MOST_POINTS = 40, 60, 500
SELECTORS = ("model", "genre", "trait", "layer")
# The contexts at both ends of the ranking, where there are too many to show.
RANKED = f"""SELECT *, row_number() OVER by_mean AS position FROM trait_contexts
             SEMI JOIN trait_shares USING (round, genre, trait) WHERE {OF_A_ROOT_ROUND}
             WINDOW by_mean AS (PARTITION BY round, genre, trait ORDER BY mean DESC, context_id)
             QUALIFY least(position, 1 + count(*) OVER (PARTITION BY round, genre, trait) - position)
                     <= {MOST_CONTEXTS // 2}"""
DECLARED_FIRST = "trait = 'length', trait"  # the answer's length is a trait in every study


def heat_map(tables: Tables) -> Drawing:
    sql = f"""WITH means AS (
                  SELECT round, genre, trait, query_id, avg(value)::FLOAT AS query_mean FROM trait_cells
                  GROUP BY round, genre, trait, query_id
                  QUALIFY row_number() OVER (PARTITION BY round, genre, trait ORDER BY hash(query_id))
                          <= {MOST_QUERIES})
              SELECT round, genre, trait, c.layer, true AS headline, context_id, query_id, value, position,
                     dense_rank() OVER (PARTITION BY round, genre, trait ORDER BY query_mean DESC, query_id)
                         AS column_position
              FROM trait_cells c JOIN ({RANKED}) USING (round, genre, trait, context_id)
              JOIN means USING (round, genre, trait, query_id)
              ORDER BY {DECLARED_FIRST}, position, column_position"""
    rows = labelled_rows(tables, sql)
    colour = number("value", title="Value", scale={"scheme": "viridis"})
    marks = layouts.heat_map(rows, colour, tooltip("context_id query_id", "value"))
    key = [f"Up to {MOST_CONTEXTS} contexts and {MOST_QUERIES} queries, each by its mean."]
    return Drawing("A trait, by context and query", key, rows, marks, SELECTORS)


def contexts(tables: Tables) -> Drawing:
    sql = f"""SELECT round, genre, trait, layer, true AS headline, context_id, family, mean, low, high
              FROM ({RANKED}) ORDER BY {DECLARED_FIRST}, position"""
    rows = labelled_rows(tables, sql)
    x = {"title": "Mean over queries", "scale": {"zero": False}, "axis": {"tickCount": 5}}
    numbers = tooltip("context_id family", "mean low high")
    layers = [
        mark("rule", layouts.LINE | {"x": number("low", **x), "x2": {"field": "high"}}, color=GREY),
        mark("circle", layouts.LINE | {"x": number("mean", **x), "tooltip": numbers}, color=INK, opacity=1),
    ]
    marks = layouts.listing(rows, "context_id", layers, step=14, ranked_by="mean")
    return Drawing("A trait under each context", ["Line: 95% interval over queries."], rows, marks, SELECTORS)


def predicted(tables: Tables) -> Drawing:
    sql = f"""SELECT round, genre, trait, layer, true AS headline, context_id, query_id, actual, predicted
              FROM trait_cells WHERE {OF_A_ROOT_ROUND} AND predicted NOT NULL
              QUALIFY row_number() OVER (PARTITION BY round, genre, trait ORDER BY hash(context_id, query_id))
                      <= {MOST_POINTS}
              ORDER BY {DECLARED_FIRST}, context_id, query_id"""
    rows = labelled_rows(tables, sql)
    marks = layouts.against_actual(tooltip("context_id query_id", "actual predicted"), {"value": INK})
    key = [f"Dot: a held-out cell, of up to {MOST_POINTS}. Line: a perfect prediction."]
    return Drawing("A trait, predicted against actual", key, rows, marks, SELECTORS)
