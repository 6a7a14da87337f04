"""Figures of compared models."""

from ctxq_assets.report.figures.drawing import Drawing
from ctxq_assets.report.figures.layouts import heat_map
from ctxq_assets.report.figures.marks import number, tooltip
from ctxq_assets.report.figures.rows import labelled_rows
from ctxq_assets.report.reading import Tables

MOST_CONTEXTS, MOST_QUERIES = 60, 80
SMALLEST_SCALE = 0.1  # a scale that ended at a smaller shift would make rounding errors look like a pattern


def shifts(tables: Tables) -> Drawing:
    sql = f"""WITH cells AS (
                  SELECT model, genre, layer, s.headline, context_id, query_id, s.total, s.weights, s.text,
                         rank AS position, avg(s.total ** 2) OVER (PARTITION BY model, genre, query_id)::FLOAT AS size
                  FROM model_shifts s JOIN model_context_shifts USING (model, genre, layer, context_id)
                  WHERE s.headline AND rank <= {MOST_CONTEXTS})
              SELECT * EXCLUDE size,
                     dense_rank() OVER (PARTITION BY model, genre ORDER BY size DESC, query_id) AS column_position
              FROM cells QUALIFY column_position <= {MOST_QUERIES} ORDER BY position, column_position"""
    rows = labelled_rows(tables, sql)
    largest = max(SMALLEST_SCALE, *(row["total"] or 0 for row in rows))
    colour = number(
        "total", title="Shift", legend={"format": ".2f"}, scale={"scheme": "orangered", "domain": [0, largest]}
    )
    marks = heat_map(rows, colour, tooltip("context_id query_id", "total weights text"))
    key = [
        f"The shift from {tables.model_name()}. 1 is the distance between two queries' answers.",
        f"The most shifted contexts and queries come first, up to {MOST_CONTEXTS} and {MOST_QUERIES}.",
    ]
    return Drawing("How far a compared model moves each cell", key, rows, marks, ("model", "genre", "layer"))
