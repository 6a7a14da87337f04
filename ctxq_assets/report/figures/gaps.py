"""Figures of paired contrasts."""

from ctxq_assets.report import labels
from ctxq_assets.report.figures.drawing import Drawing
from ctxq_assets.report.figures.layouts import LAYER, LINE, curves, headline_layer_line, listing, with_interval
from ctxq_assets.report.figures.marks import (
    ARM_COLOURS,
    GREEN,
    GREY,
    INK,
    RED,
    category,
    gap_axis,
    mark,
    reference_line,
    tooltip,
)
from ctxq_assets.report.figures.rows import labelled_rows, with_rounds_together
from ctxq_assets.report.reading import AT_HEADLINE, Tables

VERDICT_COLOURS = {"positive": GREEN, "negative": RED, "inconclusive": INK, "withheld": "#b4bbc3"}
MOST_FAMILIES = 30


def overall(tables: Tables) -> Drawing:
    sql = """SELECT round, genre, name, layer, headline, formula, value, low, high, registered_low, registered_high,
                    verdict, reason
             FROM contrasts ORDER BY rowid"""
    rows, axis = with_rounds_together(tables, labelled_rows(tables, sql)), gap_axis("x")
    scale = {"domain": list(VERDICT_COLOURS), "range": list(VERDICT_COLOURS.values())}
    colour = {"color": category("verdict", title=None, scale=scale, legend={"orient": "bottom"})}
    numbers = {"tooltip": tooltip("formula verdict reason", "value low high")}
    layers = [
        reference_line("x"),
        mark("rule", LINE | axis.between("registered_low", "registered_high"), color=GREY, yOffset=6),
        mark("rule", LINE | axis.between("low", "high") | colour, strokeWidth=2),
        mark("circle", LINE | axis.at("value") | colour | numbers, size=55, opacity=1),
        *axis.arrows(rows, LINE, "value", "low", "high", "registered_low", "registered_high"),
    ]
    clipped = axis.clip("value", "low", "high", "registered_low", "registered_high")
    marks = listing(rows, "contrast", layers, clipped, "round_label", with_interval("value", "+.3f"), step=22)
    key = ["Dot and line: the gap and its 95% interval. Grey line: that over families alone."]
    return Drawing("Contrasts between arms", key, rows, marks, ("model", "genre", "layer"))


def by_family(tables: Tables) -> Drawing:
    sql = f"""SELECT round, genre, name, layer, true AS headline, family, value,
                     count_if(value > 0) OVER contrast || ' of ' || count(*) OVER contrast AS positive
              FROM family_contrasts f {AT_HEADLINE}
              WINDOW contrast AS (PARTITION BY round, genre, name) ORDER BY f.rowid"""
    rows, axis = with_rounds_together(tables, labelled_rows(tables, sql)), gap_axis("x")
    dots = mark("point", LINE | axis.at("value") | {"tooltip": tooltip("family", "value")}, color=INK, strokeWidth=1)
    layers = [reference_line("x"), dots, *axis.arrows(rows, LINE, "value")]
    marks = listing(rows, "contrast", layers, axis.clip("value"), "round_label", "datum.positive")
    key = ["Ring: one family. Right: how many are above zero."]
    return Drawing("Contrasts in each held-out family", key, rows, marks, ("model", "genre", "layer"))


def by_layer(tables: Tables) -> Drawing:
    sql = "SELECT round, genre, name, layer, headline, value, low, high FROM contrasts ORDER BY rowid"
    rows, axis = labelled_rows(tables, sql), gap_axis("y")
    rows.sort(key=lambda row: row["name"] != "mixing")  # the primary contrast is the one shown first
    numbers = {"tooltip": tooltip("layer", "value low high")}
    layers = [
        reference_line("y"),
        headline_layer_line(),
        mark("rule", LAYER | axis.between("low", "high"), color=GREY, strokeWidth=4, opacity=0.6),
        mark("line", LAYER | axis.at("value") | numbers, color=INK, point={"color": INK}),
        *axis.arrows(rows, LAYER, "value", "low", "high"),
    ]
    key = ["Grey bar: 95% interval. Upright line: the headline layer."]
    marks = curves(layers, axis.clip("value", "low", "high"), height=200)
    return Drawing("A contrast by layer", key, rows, marks, ("model", "genre", "round", "contrast"))


def dilution(tables: Tables) -> Drawing:
    sql = f"""SELECT round, genre, layer, true AS headline, family, tokens, value,
                     if(round = 'pooled', 'arm_full', 'arm_concat_mix') AS arm
              FROM family_contrasts {AT_HEADLINE}
              JOIN (SELECT family, avg(tokens)::INT AS tokens FROM contexts GROUP BY ALL) USING (family)
              WHERE round || '/' || name SIMILAR TO '(pooled/interaction|mixed/stitch_best)(_ii)?'
              QUALIFY dense_rank() OVER (ORDER BY tokens DESC, family) <= {MOST_FAMILIES}
              ORDER BY tokens, family"""
    rows, axis = (
        with_rounds_together(tables, labelled_rows(tables, sql)),
        gap_axis("x", "Skill minus the stitched arm's"),
    )
    arms = ["arm_full", "arm_concat_mix"]
    scale = {"domain": [labels.ARMS[arm] for arm in arms], "range": [ARM_COLOURS[arm] for arm in arms]}
    across = LINE | {"yOffset": category("arm")}
    colour = {"color": category("arm_label", title=None, scale=scale, legend={"orient": "bottom"})}
    bars = mark("bar", across | axis.at("value") | colour | {"tooltip": tooltip("family arm_label", "value")})
    layers = [bars, reference_line("x"), *axis.arrows(rows, across, "value")]
    marks = listing(rows, "family", layers, axis.clip("value"), beside="datum.tokens", step=20)
    key = ["Right: the family's mean length in tokens."]
    return Drawing("One mean over the whole prompt, or two span means", key, rows, marks, ("model", "genre", "layer"))
