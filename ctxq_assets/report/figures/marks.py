"""The small pieces of Vega-Lite that all figures share: colours, channels, tooltips and clipping."""

from dataclasses import dataclass
from typing import Any

from ctxq_assets.report import labels
from ctxq_assets.report.figures.drawing import Spec
from ctxq_assets.report.reading import Record

GREY, INK, RED, GREEN, ORANGE, BLUE = "#8b949e", "#1d232a", "#c8372d", "#1b7f4b", "#d98e04", "#1f6fb2"
ARM_COLOURS = dict(
    zip(
        labels.ARMS,
        [ORANGE, BLUE, "#63a8dc", "#a9cdea", GREEN, "#5fb987", "#a8dbbc", "#8c6d4f", RED, "#7b4fb0", "#c77dbb"],
    )
)
SPARE_COLOURS = ["#17becf", "#bcbd22", "#555555", "#ff9896", "#393b79"]
OWN_COLOUR = {"field": "colour", "type": "nominal", "scale": None}
ARROWS = "An arrowhead marks what runs off the axis."


def mark(kind: str, encoding: Spec, *transforms: Spec, **style: Any) -> Spec:
    """Returns one layer of a chart."""
    layer: Spec = {"mark": {"type": kind, **style}, "encoding": encoding}
    if transforms:
        layer["transform"] = list(transforms)
    return layer


def number(field: str, **options: Any) -> Spec:
    return {"field": field, "type": "quantitative", **options}


def category(field: str, **options: Any) -> Spec:
    return {"field": field, "type": "nominal", **options}


def tooltip(names: str, numbers: str) -> list[Spec]:
    """Returns a tooltip of some columns of names and some of numbers, each given as words."""

    def title(column: str) -> str:
        return column.removesuffix("_label").replace("_", " ")

    return [
        *(category(column, title=title(column)) for column in names.split()),
        *(number(column, title=title(column), format=".4~g") for column in numbers.split()),
    ]


def reference_line(axis: str, at: float = 0, colour: str = GREY) -> Spec:
    return mark("rule", {axis: {"datum": at}}, {"aggregate": [{"op": "count", "as": "rows"}]}, color=colour)


def colour_the_arms(rows: list[Record]) -> list[Record]:
    """Gives each row its arm's colour, which for a built-in arm is the same in every figure."""
    own = sorted({row["arm"] for row in rows} - ARM_COLOURS.keys())
    colours = ARM_COLOURS | {arm: SPARE_COLOURS[index % len(SPARE_COLOURS)] for index, arm in enumerate(own)}
    for row in rows:
        row["colour"] = colours[row["arm"]]
    return rows


@dataclass(frozen=True)
class Axis:
    """An axis that stops at its limits, so that one collapsed arm does not flatten the rest."""

    channel: str  # x or y
    title: str
    lowest: float
    highest: float

    def clip(self, *columns: str) -> list[Spec]:
        """Returns the transforms that add, for each column, the value that is drawn."""
        return [
            {
                "calculate": f"isValid(datum.{name}) ? clamp(datum.{name}, {self.lowest}, {self.highest}) : null",
                "as": f"drawn_{name}",
            }
            for name in columns
        ]

    def at(self, column: str) -> Spec:
        """Returns the encoding that places a mark at a column's drawn value."""
        return {self.channel: number(f"drawn_{column}", title=self.title, axis={"tickCount": 5}, stack=None)}

    def between(self, low: str, high: str) -> Spec:
        return self.at(low) | {f"{self.channel}2": {"field": f"drawn_{high}"}}

    def arrows(self, rows: list[Record], across: Spec, *columns: str) -> list[Spec]:
        """Returns the layers that mark each row in which a column is past a limit. `across` is the other channel."""
        down, up = ("triangle-left", "triangle-right") if self.channel == "x" else ("triangle-down", "triangle-up")
        values = [row[name] for row in rows for name in columns if row[name] is not None]
        ends = []
        if any(value < self.lowest for value in values):
            ends.append((down, "<", self.lowest))
        if any(value > self.highest for value in values):
            ends.append((up, ">", self.highest))
        layers = []
        for shape, comparison, limit in ends:
            past = " || ".join(f"(isValid(datum.{name}) && datum.{name} {comparison} {limit})" for name in columns)
            transforms = {"filter": past}, {"calculate": str(limit), "as": "drawn_limit"}
            style = {"shape": shape, "filled": True, "color": INK, "size": 70, "opacity": 1}
            layers.append(mark("point", across | self.at("limit"), *transforms, **style) | {"description": ARROWS})
        return layers


def skill_axis(channel: str, title: str = "Held-out skill") -> Axis:
    return Axis(channel, title, -0.3, 1)


def gap_axis(channel: str, title: str = "Difference in held-out skill") -> Axis:
    return Axis(channel, title, -1, 1)
