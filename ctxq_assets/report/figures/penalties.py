"""Figures of the ridge penalty and the rules that choose it."""

from ctxq_assets.report import labels
from ctxq_assets.report.figures.drawing import Drawing, Spec
from ctxq_assets.report.figures.layouts import LINE, arm_curves, curves, listing
from ctxq_assets.report.figures.marks import (
    INK,
    category,
    colour_the_arms,
    mark,
    number,
    reference_line,
    skill_axis,
    tooltip,
)
from ctxq_assets.report.figures.rows import labelled_rows
from ctxq_assets.report.reading import Record, Tables

SELECTORS = ("model", "genre", "round", "layer")
PENALTY = {
    "x": number(
        "penalty",
        title="Penalty",
        scale={"type": "log", "padding": 10, "nice": False},
        axis={"values": [10.0**power for power in range(-2, 7, 2)], "format": "~e"},
    )
}
RULE_LABELS = labels.RULES | {"fixed 1000": "Fixed at 1,000"}
RULE_COLOURS = ["#f58518", "#e45756", "#4c78a8", "#72b7b2"]
RULE = LINE | {"yOffset": category("rule")}  # places a mark on its rule's part of an arm's line


def ladder(tables: Tables) -> Drawing:
    sql = """SELECT *, true AS headline FROM ladder l
             SEMI JOIN (FROM skill WHERE headline) USING (round, genre, regime, layer) ORDER BY l.rowid"""
    rows, axis = colour_the_arms(labelled_rows(tables, sql)), skill_axis("y")
    layers = [reference_line("y"), *arm_curves(rows, PENALTY, axis, tooltip("arm_label", "penalty skill"))]
    return Drawing("Skill at each fixed penalty", [], rows, curves(layers, axis.clip("skill")), SELECTORS)


def rules(tables: Tables) -> Drawing:
    sql = """SELECT round, genre, arm, layer, true AS headline, selection, r.skill,
                    min(f.skill) AS lowest_fold, max(f.skill) AS highest_fold
             FROM selection_rules r JOIN selection_folds f USING (round, genre, arm, layer, selection)
             GROUP BY ALL ORDER BY min(r.rowid)"""
    rows, axis = _with_rules(tables, sql), skill_axis("x")
    numbers = {"tooltip": tooltip("arm_label rule", "skill lowest_fold highest_fold")}
    layers = [
        mark("bar", RULE | axis.at("skill") | _rule_colour(rows) | numbers),
        mark("rule", RULE | axis.between("lowest_fold", "highest_fold"), color=INK, opacity=0.5),
        *axis.arrows(rows, RULE, "skill", "lowest_fold"),
    ]
    marks = listing(rows, "arm_label", layers, axis.clip("skill", "lowest_fold", "highest_fold"), step=38)
    key = ["Bar: all folds. Line: the lowest fold to the highest."]
    return Drawing("Skill under each rule for choosing the penalty", key, rows, marks, SELECTORS)


def choices(tables: Tables) -> Drawing:
    sql = """SELECT round, genre, arm, layer, true AS headline, selection, penalty, count(*) AS folds
             FROM selection_folds WHERE selection NOT LIKE 'fixed%' AND penalty NOT NULL
             GROUP BY ALL ORDER BY min(rowid)"""
    rows = _with_rules(tables, sql)
    size = {"size": number("folds", scale={"range": [0, 140]}, legend=None)}
    numbers = {"tooltip": tooltip("arm_label rule", "penalty folds")}
    marks = listing(rows, "arm_label", [mark("circle", RULE | PENALTY | _rule_colour(rows) | size | numbers)], step=38)
    return Drawing("The penalty that each rule chose", ["A circle's area counts folds."], rows, marks, SELECTORS)


def _with_rules(tables: Tables, sql: str) -> list[Record]:
    rows = labelled_rows(tables, sql)
    for row in rows:
        row["rule"] = RULE_LABELS.get(row["selection"], row["selection"])
    return rows


def _rule_colour(rows: list[Record]) -> Spec:
    """Returns the encoding that gives a rule the same colour in both figures."""
    present = sorted({row["rule"] for row in rows})
    known = list(dict.fromkeys([*RULE_LABELS.values(), *present]))
    scale = {"domain": present, "range": [RULE_COLOURS[known.index(rule) % len(RULE_COLOURS)] for rule in present]}
    return {"color": category("rule", title=None, scale=scale, legend={"orient": "bottom", "columns": 2})}
