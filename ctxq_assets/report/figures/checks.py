"""Histograms of the gates' cosines."""

from ctxq_assets.report.figures.drawing import Drawing, Spec
from ctxq_assets.report.figures.layouts import curves
from ctxq_assets.report.figures.marks import GREY, RED, mark, number, reference_line, tooltip
from ctxq_assets.report.figures.rows import labelled_rows
from ctxq_assets.report.reading import Tables

FINEST = -12
# On a log scale of 1 - cosine, since sound rows differ from 1 by anything from 1e-12 to 1e-3.
BINS = f"""floor(2 * log10(greatest(1 - cosine, 1e{FINEST}))) / 2 AS start, start + 0.5 AS stop,
           count(*) AS count, min(cosine) AS lowest_cosine"""
KEY = f"Red line: a cosine of 0.99. The first bar holds all under 1e{FINEST}."


def regeneration(tables: Tables) -> Drawing:
    cells = "SELECT round, genre, min(cosine) AS cosine FROM regeneration GROUP BY round, genre, context_id, query_id"
    rows = labelled_rows(tables, f"SELECT round, genre, {BINS} FROM ({cells}) GROUP BY ALL ORDER BY ALL")
    title = "Cells generated and captured a second time, at their worst layer"
    return Drawing(title, [KEY], rows, _histogram("Cells"), ("model", "genre", "round"))


def identity(tables: Tables) -> Drawing:
    sql = f"""SELECT genre, regexp_extract(round, '(.*)\\.', 1) AS model, gate, {BINS} FROM gate_scores
              WHERE gate != 'regeneration' GROUP BY ALL ORDER BY ALL"""
    title = "Stored rows against plain forward passes, at their worst layer"
    return Drawing(title, [KEY], labelled_rows(tables, sql), _histogram("Rows"), ("model", "genre", "gate"))


def _histogram(counted: str) -> Spec:
    axis = {"values": list(range(FINEST, 1, 2)), "labelExpr": "'1e' + datum.value"}
    encoding = {
        "x": number("start", title="1 - cosine", scale={"domain": [FINEST, 0.5], "nice": False}, axis=axis),
        "x2": {"field": "stop"},
        "y": number("count", title=counted, axis={"tickMinStep": 1, "tickCount": 3}),
        "y2": {"datum": 0},
        "tooltip": [*tooltip("count", ""), number("lowest_cosine", title="lowest cosine")],
    }
    return curves([mark("rect", encoding, color=GREY), reference_line("x", -2, RED)], height=120)
