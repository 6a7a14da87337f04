"""A figure as an Altair chart. Only a notebook pays for importing Altair."""

from collections.abc import Mapping
from typing import Any

import altair as alt

from ctxq_assets.report.escaping import drawable
from ctxq_assets.report.figures.drawing import SELECTORS, Choice, Drawing
from ctxq_assets.report.reading import Record
from ctxq_assets.study.compare import plain_name
from ctxq_resources.errors import InputError


def as_altair(drawing: Drawing, chosen: Mapping[str, str | int]) -> Any:
    """Returns the chart. `chosen` gives selectors their values by the names that the tables use."""
    if "layer" not in chosen:
        drawing = drawing.at_the_headline_layer()
    spec = drawing.spec(_choice(drawing, chosen))
    datasets = spec.pop("datasets")  # they are plain already, and slow for Altair to walk
    chart = (alt.LayerChart if "layer" in spec else alt.Chart).from_dict(spec, validate=False)
    chart.datasets = datasets
    return chart


def _choice(drawing: Drawing, chosen: Mapping[str, str | int]) -> Choice:
    rows = drawing.rows
    for selector, value in chosen.items():
        if selector not in drawing.selectors:
            raise InputError(f"the figure has no selector {selector!r}. Choose from: {', '.join(drawing.selectors)}")
        known = dict.fromkeys(_name(row, selector) for row in rows)
        if value not in known:
            raise InputError(f"the figure has no {selector} {value!r}. Choose from: {', '.join(map(str, known))}")
        rows = [row for row in rows if _name(row, selector) == value]
    return {selector: drawable(rows[0][SELECTORS[selector]]) for selector in drawing.selectors}


def _name(row: Record, selector: str) -> str | int:
    """Returns what the tables call a row's value under a selector."""
    match selector:
        case "model":
            return row["model_label"]
        case "round":
            return plain_name(row["round"])
        case "contrast":
            return row["name"]
        case _:
            return row[selector]
