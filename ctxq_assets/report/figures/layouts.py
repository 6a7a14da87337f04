"""The three shapes that figures take: a list with a line for each item, curves, and a heat map."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

from ctxq_assets.report.figures.drawing import Spec
from ctxq_assets.report.figures.marks import GREY, INK, Axis, category, mark, number
from ctxq_assets.report.reading import Record

LIST_WIDTH, CURVES_WIDTH = 280, 600  # pixels; with its labels, a figure fits an A4 page
LONGEST_LABEL = 44  # characters
COINCIDE = 0.003  # of skill: curves that stay this close hide each other
MOST_COLUMN_LABELS = 40
LINE = {"y": {"field": "position", "type": "ordinal", "axis": None}}  # places a mark on its item's line of a list
LAYER = {
    "x": number(
        "layer",
        title="Layer",
        axis={"tickMinStep": 1, "tickCount": 10, "labelExpr": "datum.value % 1 ? '' : datum.value"},
        scale={"zero": False, "nice": False, "padding": 8},
    )
}


def listing(
    rows: list[Record],
    label: str,
    layers: Sequence[Spec],
    transforms: Sequence[Spec] = (),
    group: str | None = None,
    beside: str | None = None,
    step: int = 18,
    ranked_by: str | None = None,
) -> Spec:
    """Lays out a line for each value of the column `label`, under a heading for each value of `group`.

    `beside` is an expression for the text on a line's right. Lines are in the order of the rows, which gain their
    positions; or, with `ranked_by`, in falling order of that column among the rows that are shown.
    """
    if ranked_by:
        order = [{"field": ranked_by, "order": "descending"}]
        transforms = [*transforms, {"window": [{"op": "row_number", "as": "position"}], "sort": order}]
    else:
        _place_in_order(rows, label, group)
    texts = [_text(f"truncate(datum.{label}, {LONGEST_LABEL})", "position", x=-10, align="right")]
    if group:
        texts.append(_text(f"datum.{group}", "group_position", x=-10, align="right", fontWeight="bold"))
    if beside:
        texts.append(_text(beside, "position", x=LIST_WIDTH + 10, align="left"))
    height = {"step": step, "for": "position"}
    return {"width": LIST_WIDTH, "height": height, "transform": list(transforms), "layer": [*layers, *texts]}


def _place_in_order(rows: list[Record], label: str, group: str | None) -> None:
    lines: dict[str, dict[str, None]] = defaultdict(dict)
    for row in rows:
        lines[row[group] if group else ""][row[label]] = None
    places = [(heading, item) for heading, items in lines.items() for item in (None, *items)]
    positions = {place: position for position, place in enumerate(places)}
    for row in rows:
        heading = row[group] if group else ""
        row["position"], row["group_position"] = positions[heading, row[label]], positions[heading, None]


def with_interval(column: str, style: str = ".3f") -> str:
    """Returns an expression that writes a column's value, and its interval if it has one."""
    value, low, high = (f"format(datum.{name}, '{style}')" for name in (column, "low", "high"))
    return f"{value} + (isValid(datum.low) ? ' (' + {low} + ' to ' + {high} + ')' : '')"


def _text(expression: str, position: str, x: int, **style: object) -> Spec:
    """Returns the layer that writes a text once on each line, however many rows the line has."""
    once = {"window": [{"op": "row_number", "as": "number"}], "groupby": [position]}, {"filter": "datum.number == 1"}
    encoding = {"y": LINE["y"] | {"field": position}, "x": {"value": x}, "text": category("words")}
    return mark("text", encoding, *once, {"calculate": expression, "as": "words"}, fontSize=11, color=INK, **style)


def curves(layers: Sequence[Spec], transforms: Sequence[Spec] = (), height: int = 240) -> Spec:
    return {"width": CURVES_WIDTH, "height": height, "transform": list(transforms), "layer": list(layers)}


def arm_curves(rows: list[Record], x: Spec, axis: Axis, tooltip: list[Spec]) -> list[Spec]:
    """Returns the layers that draw each arm's skill as a curve. The legend says which curves coincide."""
    for _, panel in groupby(rows, lambda row: (row["genre"], row["round"])):
        _name_the_lines(list(panel))
    legend = {"orient": "bottom", "direction": "vertical"}
    colour = category("line", title=None, scale={"range": {"field": "colour"}}, legend=legend)
    encoding = x | axis.at("skill") | {"color": colour, "detail": category("arm"), "tooltip": tooltip}
    dots = encoding | {"color": category("line")}
    return [
        mark("line", encoding, strokeWidth=1.5),
        mark("circle", dots, size=20, opacity=1),
        *axis.arrows(rows, x, "skill"),
    ]


def _name_the_lines(rows: list[Record]) -> None:
    """Gives the arms whose curves coincide one name and one colour."""
    by_arm: dict[str, list[Record]] = defaultdict(list)
    for row in rows:
        by_arm[row["arm"]].append(row)
    bundles: list[list[list[Record]]] = []
    for curve in by_arm.values():
        if bundle := next((bundle for bundle in bundles if _coincide(bundle[0], curve)), None):
            bundle.append(curve)
        else:
            bundles.append([curve])
    for bundle in bundles:
        name = " and ".join(curve[0]["arm_label"] for curve in bundle)
        if len(bundle) > 1:
            name += " coincide"
        for row in (row for curve in bundle for row in curve):
            row["line"], row["colour"] = name, bundle[0][0]["colour"]


def _coincide(first: list[Record], second: list[Record]) -> bool:
    return all(abs((a["skill"] or 0) - (b["skill"] or 0)) <= COINCIDE for a, b in zip(first, second))


def headline_layer_line() -> Spec:
    return mark("rule", LAYER, {"filter": "datum.headline"}, color=GREY)


def heat_map(rows: list[Record], colour: Spec, tooltip: list[Spec]) -> Spec:
    """Lays out contexts down and queries across, by the rows' `position` and `column_position`."""
    named = max(row["column_position"] for row in rows) <= MOST_COLUMN_LABELS
    axis = {"labelFontSize": 10, "labelExpr": f"truncate(datum.value, {LONGEST_LABEL // 2})", "ticks": False}
    queries = {"field": "column_position", "op": "min"}
    encoding = {
        "x": category("query_id", title="Queries", sort=queries, axis=axis | {"labels": named}),
        "y": category("context_id", title="Contexts", sort={"field": "position", "op": "min"}, axis=axis),
        "color": colour,
        "tooltip": tooltip,
    }
    return {"width": 480, "height": {"step": 12}, **mark("rect", encoding, cursor="pointer")}


def against_actual(tooltip: list[Spec], colour: Spec) -> Spec:
    """Lays out each row's `predicted` value against its `actual` one, with the line on which they are equal."""
    x = number("actual", title="Actual", scale={"zero": False}, axis={"tickCount": 5})
    y = number("predicted", title="Predicted", scale={"zero": False}, axis={"tickCount": 5})
    ends = {"aggregate": [{"op": op, "field": "actual", "as": op} for op in ("min", "max")]}
    diagonal = {"x": x | {"field": "min"}, "y": y | {"field": "min"}, "x2": {"field": "max"}, "y2": {"field": "max"}}
    dots = mark("circle", {"x": x, "y": y, "color": colour, "tooltip": tooltip}, size=18, opacity=0.55)
    return {"width": 340, "height": 300, "layer": [mark("rule", diagonal, ends, color=GREY), dots]}
