"""Figures of held-out skill."""

from ctxq_assets.report import labels
from ctxq_assets.report.figures.drawing import Drawing
from ctxq_assets.report.figures.layouts import (
    LAYER,
    LINE,
    against_actual,
    arm_curves,
    curves,
    headline_layer_line,
    listing,
    with_interval,
)
from ctxq_assets.report.figures.marks import (
    GREY,
    INK,
    OWN_COLOUR,
    colour_the_arms,
    mark,
    reference_line,
    skill_axis,
    tooltip,
)
from ctxq_assets.report.figures.rows import labelled_rows, with_rounds_together
from ctxq_assets.report.reading import AT_HEADLINE, Record, Tables

MOST_POINTS = 500
IN_THE_HEADLINE_REGIME = "SEMI JOIN (FROM skill WHERE headline) USING (round, genre, regime)"
SKILLS = f"""SELECT round, genre, regime, arm, layer, headline, skill, low, high, ambient_skill, p_value, ceiling,
                    null_low, null_high
             FROM skill s {IN_THE_HEADLINE_REGIME}"""
BY_FAMILY = f"""SELECT round, genre, regime, arm, layer, true AS headline, family, f.skill, s.skill AS pooled
                FROM family_skill f JOIN skill s USING (round, genre, regime, arm, layer) {AT_HEADLINE}"""
# Presentation (ii) is shown only where it stands in for (i).
MAIN_ARMS = """(arm NOT SIMILAR TO 'arm_(qry|concat)_iii?' OR
                (arm LIKE '%\\_ii' ESCAPE '\\' AND NOT EXISTS (FROM skill WHERE arm = 'arm_qry_i')))"""
ALL_ROUNDS, ONE_ROUND = ("model", "genre", "layer"), ("model", "genre", "round", "layer")


def headline(tables: Tables) -> Drawing:
    rows = labelled_rows(tables, f"{SKILLS} ORDER BY s.rowid")
    return _bars("Held-out skill of each arm", with_rounds_together(tables, rows), "arm_label", "round_label")


def presentations(tables: Tables) -> Drawing:
    rows = labelled_rows(tables, f"{SKILLS} WHERE headline AND arm SIMILAR TO 'arm_(qry|concat)_i+' ORDER BY s.rowid")
    return _bars("Three ways to show the query without its context", rows, "arm_label")


def rounds(tables: Tables) -> Drawing:
    in_several = "count(*) OVER (PARTITION BY genre, arm, regexp_extract(round, '.*\\.')) > 1"
    rows = labelled_rows(tables, f"{SKILLS} WHERE headline AND {MAIN_ARMS} QUALIFY {in_several} ORDER BY s.rowid")
    return _bars("Round against round", with_rounds_together(tables, rows), "round_label", "arm_label", plain=True)


def _bars(title: str, rows: list[Record], label: str, group: str | None = None, plain: bool = False) -> Drawing:
    """Draws each skill with its interval. Unless it is `plain`, the ceiling and the null stand beside it."""
    axis = skill_axis("x")
    numbers = tooltip("arm_label round_label", "skill low high ambient_skill p_value ceiling")
    layers = [
        mark("bar", LINE | axis.at("skill") | {"color": OWN_COLOUR, "tooltip": numbers}, height={"band": 0.75}),
        mark("rule", LINE | axis.between("low", "high"), color=INK),
        *axis.arrows(rows, LINE, "skill", "low", "high"),
    ]
    key = ["Bar and number: skill. Line: 95% interval."]
    if not plain:
        null = mark("bar", LINE | axis.between("null_low", "null_high"), color=GREY, opacity=0.35)
        ceiling = mark("point", LINE | axis.at("ceiling"), shape="diamond", color=INK, size=35, strokeWidth=1)
        layers = [null, *layers, ceiling]
        key.append("Diamond: the arm's ceiling. Grey band: 95% of the skills on shuffled targets.")
    clipped = axis.clip("skill", "low", "high", "null_low", "null_high", "ceiling")
    marks = listing(colour_the_arms(rows), label, layers, clipped, group, beside=with_interval("skill"))
    return Drawing(title, key, rows, marks, ALL_ROUNDS if group else ONE_ROUND)


def families(tables: Tables) -> Drawing:
    rows = labelled_rows(tables, f"{BY_FAMILY} WHERE s.headline ORDER BY s.rowid, f.skill")
    return _bars_with_families("Skill in each held-out family", rows, "arm_label")


def transfer(tables: Tables) -> Drawing:
    rows = labelled_rows(tables, f"{BY_FAMILY} WHERE regime = 'transfer' ORDER BY s.rowid, f.skill")
    return _bars_with_families("Transfer to a genre that no read-out was trained on", rows, "arm_label")


def regimes(tables: Tables) -> Drawing:
    rows = labelled_rows(tables, f"{BY_FAMILY} WHERE regime != 'transfer' AND {MAIN_ARMS} ORDER BY s.rowid, f.skill")
    for row in rows:
        row["regime_label"] = labels.REGIMES[row["regime"]]
    return _bars_with_families("Skill, by what is held out", rows, "regime_label", "arm_label")


def _bars_with_families(title: str, rows: list[Record], label: str, group: str | None = None) -> Drawing:
    """Draws each pooled skill with a dot for each family. A line's rows start with its lowest family."""
    axis = skill_axis("x")
    numbers = {"tooltip": tooltip("arm_label family", "skill pooled")}
    layers = [
        mark("bar", LINE | axis.at("pooled") | {"color": OWN_COLOUR}, height={"band": 0.75}),
        mark("circle", LINE | axis.at("skill") | numbers, color=INK, size=22),
        *axis.arrows(rows, LINE, "skill", "pooled"),
    ]
    lowest = "truncate(datum.family, 16) + ' ' + format(datum.skill, '.2f')"
    marks = listing(colour_the_arms(rows), label, layers, axis.clip("skill", "pooled"), group, beside=lowest)
    key = ["Bar: all families. Dot: one family. Right: the lowest."]
    return Drawing(title, key, rows, marks, ONE_ROUND)


def layers(tables: Tables) -> Drawing:
    sql = f"""SELECT round, genre, regime, arm, layer, headline, skill, low, high, p_sweep, band
              FROM skill s {IN_THE_HEADLINE_REGIME}
              LEFT JOIN (SELECT round, genre, max(skill) AS band FROM null_bands WHERE percentile = 97.5 GROUP BY ALL)
              USING (round, genre) ORDER BY layer, s.rowid"""
    rows, axis = colour_the_arms(labelled_rows(tables, sql)), skill_axis("y")
    marks = [
        reference_line("y"),
        headline_layer_line(),
        mark("rule", axis.at("band"), {"sample": 1}, color=INK, strokeDash=[4, 3]),
        *arm_curves(rows, LAYER, axis, tooltip("arm_label layer", "skill low high p_sweep")),
    ]
    key = ["Upright line: the headline layer. Dashed: the most that shuffled targets reach."]
    return Drawing("Skill by layer", key, rows, curves(marks, axis.clip("skill", "band")), ("model", "genre", "round"))


def predicted(tables: Tables) -> Drawing:
    sql = f"""SELECT round, genre, arm, layer, true AS headline, context_id, query_id, predicted, actual
              FROM predictions SEMI JOIN skill USING (round, genre)
              WHERE round IN ('parent', 'pooled', 'mixed') AND arm SIMILAR TO 'arm_(concat.*|full|qry_mix)'
                AND {MAIN_ARMS}
              QUALIFY row_number() OVER (PARTITION BY round, genre, arm ORDER BY hash(context_id, query_id))
                      <= {MOST_POINTS}
              ORDER BY arm DESC, context_id, query_id"""
    rows = colour_the_arms(labelled_rows(tables, sql))
    marks = against_actual(tooltip("context_id query_id", "actual predicted"), OWN_COLOUR)
    key = [f"Dot: a held-out cell, of up to {MOST_POINTS}. Line: a perfect prediction."]
    title = "Predicted against actual, on the targets' first component"
    return Drawing(title, key, rows, marks, ("model", "genre", "round", "arm", "layer"))
