"""What the figures share: labels, one colour an arm, and axes that survive a collapsed arm."""

import json
from typing import Any

import altair as alt
import pandas as pd

from ctxq_assets.report import labels
from ctxq_assets.report.escaping import drawable
from ctxq_assets.report.reading import Tables

Chart = Any  # Altair's chart classes share no useful type
FLOOR, WIDTH, HEIGHT = -0.3, 230, 150
GREY, INK = "#8b949e", "#1d232a"
ARM_COLOURS = [
    "#d98e04",
    "#1f6fb2",
    "#63a8dc",
    "#a9cdea",
    "#1b7f4b",
    "#5fb987",
    "#a8dbbc",
    "#8c6d4f",
    "#c8372d",
    "#7b4fb0",
    "#c77dbb",
]
SPARE_COLOURS = ["#17becf", "#bcbd22", "#555555", "#ff9896", "#393b79"]
THEME = {
    "font": "Helvetica, Arial, sans-serif",
    "axis": {"labelLimit": 300, "gridColor": "#eceff2", "titleFontWeight": "normal", "labelFontSize": 11},
    "header": {"labelFontSize": 12, "labelFontWeight": "bold", "title": None},
    "legend": {"labelLimit": 300},
    "view": {"stroke": "#d5dae0"},
}
SKILL_COLUMNS = ["skill", "low", "high", "null_low", "null_high", "pooled", "band"]


class NothingToDraw(Exception):
    pass


class Plot:
    """The rows of one query, labelled for a reader, and the encodings that go with them."""

    def __init__(self, tables: Tables, sql: str, *parameters: Any) -> None:
        self.tables, self.rows = tables, tables(sql, *parameters)
        if self.rows.empty:
            raise NothingToDraw
        rows = self.rows
        wording = {"arm": labels.ARMS, "regime": labels.REGIMES, "selection": labels.RULES}
        for column in wording.keys() & rows.columns:
            rows[column] = rows[column].map(lambda name, known=wording[column]: known.get(name, name))
        if "round" in rows:
            rows["round"] = rows["round"].map(tables.round_label)
        if "name" in rows:
            rows["name"] = rows["name"].map(lambda name: labels.contrast_words(name)[0])
        for column in rows.select_dtypes(exclude=["number", "bool"]):
            rows[column] = rows[column].map(lambda value: drawable(value) if isinstance(value, str) else value)
        if "skill" in rows:
            rows["true_skill"] = rows.skill
            clipped = [column for column in SKILL_COLUMNS if column in rows]
            rows[clipped] = rows[clipped].astype(float).clip(FLOOR, 1)

    def order(self, column: str) -> list[str]:
        preferred = {
            "arm": list(labels.ARMS.values()),
            "round": [self.tables.round_label(name) for name in self.tables.rounds],
            "genre": self.tables.genres,
            "regime": list(labels.REGIMES.values()),
        }.get(column, [])
        preferred = [drawable(name) for name in preferred]
        present = self.rows[column].unique().tolist()
        return [value for value in preferred if value in present] + [
            value for value in present if value not in preferred
        ]

    def colour(self, legend: bool = False) -> alt.Color:
        own = sorted(set(self.tables("SELECT DISTINCT arm FROM skill").arm) - labels.ARMS.keys())
        colours = dict(zip(labels.ARMS.values(), ARM_COLOURS)) | {
            drawable(a): SPARE_COLOURS[i % len(SPARE_COLOURS)] for i, a in enumerate(own)
        }
        arms = self.order("arm")
        scale = alt.Scale(domain=arms, range=[colours[arm] for arm in arms])
        return alt.Color("arm:N", scale=scale, title=None, legend=alt.Legend(symbolOpacity=1) if legend else None)

    def y(self, column: str) -> alt.Y:
        return alt.Y(f"{column}:N", sort=self.order(column), title=None, axis=alt.Axis(minExtent=215))

    def tooltip(self, *columns: str) -> list[alt.Tooltip]:
        titles = {"true_skill": "skill", "name": "contrast", "true_value": "gap"}
        return [
            alt.Tooltip(f"{column}:Q", title=titles.get(column, column.replace("_", " ")), format=".4~g")
            if pd.api.types.is_float_dtype(self.rows[column])
            else alt.Tooltip(f"{column}:N", title=titles.get(column, column.replace("_", " ")))
            for column in columns
        ]

    def _facet(self, channel: Any, column: str, **header: Any) -> Any:
        """By position: Vega-Lite's own sort can part a facet's labels from its panels."""
        names = self.order(column)
        self.rows[f"{column}_position"] = self.rows[column].map(names.index)
        label = f"{json.dumps(names)}[datum.value]"
        return channel(f"{column}_position:O", header=alt.Header(labelExpr=label, **header))

    def with_data(self, chart: Chart) -> Chart:
        chart.datasets = {"rows": self.rows.round(9).astype(object).where(self.rows.notna(), None).to_dict("records")}
        return chart

    def grid(self, *layers: Chart, row: str | None = "round", column: str = "genre", height: Any = HEIGHT) -> Chart:
        """Panels that share both axes."""
        flat = {"labelAngle": 0, "labelAlign": "left"} if row == "name" else {}
        facets = {
            "column": self._facet(alt.Column, column),
            **({"row": self._facet(alt.Row, row, **flat)} if row else {}),
        }
        layered = alt.layer(*layers).properties(width=WIDTH, height=height)
        return self.with_data(layered.facet(data=alt.NamedData("rows"), spacing=14, **facets))

    def strips(self, *layers: Chart, row: str = "round", column: str = "genre", step: int = 18) -> Chart:
        """A titled strip of panels for each `row`, as tall as its own categories need."""
        columns, layered = self._facet(alt.Column, column), alt.layer(*layers)
        layered = layered.properties(width=min(WIDTH, 3 * WIDTH // len(self.order(column))), height=alt.Step(step))
        strips = [
            layered.facet(data=alt.NamedData("rows"), column=columns, spacing=14)
            .transform_filter(alt.FieldEqualPredicate(field=row, equal=name))
            .properties(title=alt.Title(name, anchor="start", fontSize=13, offset=-12))
            for name in self.order(row)
        ]
        return self.with_data(alt.vconcat(*strips, spacing=12).resolve_scale(x="shared"))


def skill_axis(column: str = "skill") -> alt.X:
    return alt.X(f"{column}:Q", title="Held-out skill", axis=alt.Axis(tickCount=6))


def zero_line(axis: str = "x") -> Chart:
    return alt.Chart().transform_aggregate(rows="count()").mark_rule(color=GREY).encode(**{axis: alt.datum(0)})
