"""Fetch a figure's rows, and give each name in them its words for a reader."""

from collections.abc import Sequence
from typing import Any

from ctxq_assets.report import labels
from ctxq_assets.report.reading import Record, Tables
from ctxq_assets.study.compare import model_of


class NothingToDraw(Exception):
    """The study has no results that go into this figure."""


def labelled_rows(tables: Tables, sql: str, *parameters: Any) -> list[Record]:
    """Returns a query's rows by model, genre and round, with their labels beside the tables' own names.

    A row that has a `layer` must have `headline` too.
    """
    rows = tables.records(sql, *parameters)
    if not rows:
        raise NothingToDraw
    round_labels = {name: tables.round_label(name) for name in tables.rounds}
    model_labels = {model: tables.model_name(model) for model in ("", *tables.models)}
    for row in rows:
        model = row["model"] if "model" in row else model_of(row.get("round") or "")
        row["model_label"] = model_labels[model]
        if "round" in row:
            row["round_label"] = round_labels[row["round"]]
        if "arm" in row:
            row["arm_label"] = labels.ARMS.get(row["arm"], row["arm"])
        if "name" in row:
            row["contrast"] = labels.contrast_words(row["name"])[0]
        if "layer" in row:
            row["layer_label"] = f"{row['layer']} (headline)" if row["headline"] else str(row["layer"])
    models = list(model_labels.values())
    return sorted(
        rows,
        key=lambda row: (
            _place(models, row["model_label"]),
            _place(tables.genres, row.get("genre")),
            _place(tables.rounds, row.get("round")),
        ),
    )


def with_rounds_together(tables: Tables, rows: list[Record]) -> list[Record]:
    """Puts every round's headline rows under one choice of layer. A round that is pinned at another says so itself."""
    for row in rows:
        if row["headline"]:
            row["layer_label"] = f"{tables.headline_layer(model_of(row['round']))} (headline)"
    return rows


def _place(names: Sequence[str], name: str | None) -> int:
    return names.index(name) if name in names else len(names)
