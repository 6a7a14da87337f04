"""A figure's rows and marks, and the Vega-Lite spec that shows one choice of them.

Specs are written as plain dictionaries, since building them through Altair takes longer than drawing them.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ctxq_assets.report.escaping import drawable
from ctxq_assets.report.reading import Record

Spec = dict[str, Any]
Choice = dict[str, str]  # the value of each of a figure's selectors

# The column that each selector chooses by.
SELECTORS = {
    "model": "model_label",
    "genre": "genre",
    "round": "round_label",
    "trait": "trait",
    "arm": "arm_label",
    "contrast": "contrast",
    "space": "space_label",
    "gate": "gate",
    "layer": "layer_label",
}
NAMED_IN_TITLES = ("genre", "trait", "gate", "layer")  # the others' values speak for themselves
FOR_DRAWING_ONLY = ("colour", "position", "group_position", "column_position", "line")
THEME = {
    "font": "Helvetica, Arial, sans-serif",
    "aria": False,
    # With no limit, a label is measured once rather than twice.
    "axis": {"labelLimit": 0, "gridColor": "#eceff2", "titleFontWeight": "normal", "labelFontSize": 11},
    "legend": {"labelLimit": 0, "labelFontSize": 11, "symbolOpacity": 1},
    "title": {"anchor": "start", "fontSize": 13, "offset": 10, "subtitleFontSize": 11, "subtitleColor": "#55606c"},
    "view": {"stroke": "#d5dae0"},
}


@dataclass(frozen=True)
class Drawing:
    """The rows hold the tables' true numbers. Whatever is clipped is clipped by the marks."""

    title: str
    key: list[str]  # lines that say what each mark is; a layer of marks may add its own `description`
    rows: list[Record]
    marks: Spec
    selectors: tuple[str, ...]

    @cached_property
    def choices(self) -> list[Choice]:
        """Lists the choices that have rows. The first is shown unless a reader makes another."""
        rows = self.rows
        if "layer" in self.selectors:
            rows = sorted(rows, key=lambda row: not row["headline"])
        distinct = dict.fromkeys(tuple(row[SELECTORS[name]] for name in self.selectors) for row in rows)
        return [dict(zip(self.selectors, map(drawable, values))) for values in distinct]

    def at_the_headline_layer(self) -> Drawing:
        """Leaves out the layers that only a selector would show."""
        if "layer" not in self.selectors:
            return self
        return replace(self, rows=[row for row in self.rows if row["headline"]])

    def numbers(self) -> list[Record]:
        """Returns the rows without the columns that only place and colour their marks."""
        return [{name: value for name, value in row.items() if name not in FOR_DRAWING_ONLY} for row in self.rows]

    def spec(self, choice: Mapping[str, str] | None = None) -> Spec:
        """Returns a spec that holds all of the rows, and shows one choice of them."""
        chosen = choice or self.choices[0]
        filters = [{"filter": f"datum.{SELECTORS[name]} === chosen_{name}"} for name in self.selectors]
        described = [layer["description"] for layer in self.marks.get("layer", []) if "description" in layer]
        return {
            "$schema": "https://vega.github.io/schema/vega-lite/v6.json",
            "title": {"text": {"expr": self._title_expression()}, "subtitle": [*self.key, *dict.fromkeys(described)]},
            "params": [self._parameter(name, chosen[name]) for name in self.selectors],
            "data": {"name": "rows"},
            **self.marks,
            "transform": filters + self.marks.get("transform", []),
            "config": THEME,
            "datasets": {"rows": self._drawable_rows},
        }

    @cached_property
    def _drawable_rows(self) -> list[Record]:
        return [
            {name: drawable(value) if isinstance(value, str) else value for name, value in row.items()}
            for row in self.rows
        ]

    def _parameter(self, name: str, value: str) -> Spec:
        parameter: Spec = {"name": f"chosen_{name}", "value": value}
        options = list(dict.fromkeys(choice[name] for choice in self.choices))
        if len(options) > 1:
            parameter["bind"] = {"input": "select", "options": options, "name": f"{name.capitalize()} "}
        return parameter

    def _title_expression(self) -> str:
        """Returns an expression for two lines: the title, and what is chosen."""
        words = [
            f"'{name} ' + chosen_{name}" if name in NAMED_IN_TITLES else f"chosen_{name}" for name in self.selectors
        ]
        return f"[{json.dumps(self.title)}, join([{', '.join(words)}], ', ')]"
