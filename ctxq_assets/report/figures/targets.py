"""Figures of the targets themselves."""

from ctxq_assets.report.figures.drawing import Drawing
from ctxq_assets.report.figures.layouts import LAYER, LINE, curves, headline_layer_line, listing, with_interval
from ctxq_assets.report.figures.marks import BLUE, GREY, INK, ORANGE, category, mark, number, tooltip
from ctxq_assets.report.figures.rows import labelled_rows
from ctxq_assets.report.reading import AT_HEADLINE, Tables

SHARE_COLOURS = {"context": ORANGE, "query": BLUE, "interaction": "#7b4fb0", "noise": GREY}
OF_A_ROOT_ROUND = "(round = 'parent' OR round LIKE '%.parent')"
MOST_CONTEXTS = 50


def shares(tables: Tables) -> Drawing:
    one_share = """SELECT round, genre, layer, space, '{0}' AS source, {2} AS position,
                          {0} AS share, {0}_low AS low, {0}_high AS high,
                          (round, layer) IN (SELECT (round, layer) FROM skill WHERE headline) AS headline,
                          if(space = 'pca', 'principal components', 'whole activation') AS space_label
                   FROM variance_shares WHERE {1} AND {0} NOT NULL"""
    every_share = " UNION ALL ".join(
        one_share.format(name, OF_A_ROOT_ROUND, position) for position, name in enumerate(SHARE_COLOURS)
    )
    rows = labelled_rows(tables, f"FROM ({every_share}) ORDER BY space, layer, position")
    sources = [name for name in SHARE_COLOURS if any(row["source"] == name for row in rows)]
    scale = {"domain": sources, "range": [SHARE_COLOURS[name] for name in sources]}
    title, selectors = "Shares of the answer activation's variance", ("model", "genre", "space")
    axis = {"title": "Share of variance", "axis": {"format": "%", "tickCount": 5}}
    numbers = {"tooltip": tooltip("source layer", "share low high")}
    if all(row["headline"] for row in rows):  # one layer makes no curve
        colour = {"color": category("source", scale=scale, legend=None)}
        layers = [
            mark("bar", LINE | {"x": number("share", **axis)} | colour | numbers),
            mark("rule", LINE | {"x": number("low", **axis), "x2": {"field": "high"}}, color=INK),
        ]
        marks = listing(rows, "source", layers, beside=with_interval("share", ".0%"), step=26)
        return Drawing(title, ["Line: 95% interval."], rows, marks, (*selectors, "layer"))
    by_source = LAYER | {"color": category("source", title=None, scale=scale, legend={"orient": "bottom"})}
    layers = [
        headline_layer_line(),
        mark("area", by_source | {"y": number("low", **axis), "y2": {"field": "high"}}, opacity=0.12),
        mark("line", by_source | {"y": number("share", **axis)} | numbers, point={"size": 30}),
    ]
    return Drawing(title, ["Band: 95% interval. Upright line: the headline layer."], rows, curves(layers), selectors)


def context_strength(tables: Tables) -> Drawing:
    sql = f"""SELECT round, genre, layer, true AS headline, context_id, family, shift, changed, distance
              FROM target_shifts {AT_HEADLINE} LEFT JOIN answer_shifts USING (round, genre, context_id, family)
              WHERE {OF_A_ROOT_ROUND}
              QUALIFY least(row_number() OVER (PARTITION BY round, genre ORDER BY shift, context_id),
                            row_number() OVER (PARTITION BY round, genre ORDER BY shift DESC, context_id DESC))
                      <= {MOST_CONTEXTS // 2}
              ORDER BY shift DESC, context_id"""
    rows = labelled_rows(tables, sql)
    numbers = tooltip("context_id family", "shift changed distance")
    shift = number("shift", title="Shift from the default context", axis={"tickCount": 5})
    bars = mark("bar", LINE | {"x": shift, "tooltip": numbers}, color=ORANGE)
    changed = "isValid(datum.changed) ? format(datum.changed, '.0%') : ''"
    marks = listing(rows, "context_id", [bars], beside=changed, step=14, ranked_by="shift")
    key = ["1 is the distance between two queries' answers. Right: answers that change."]
    return Drawing("How far each context moves the answers", key, rows, marks, ("model", "genre", "layer"))
