"""Query skill.duckdb for the report."""

import math
from copy import copy
from functools import cached_property
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import Any, Self

import pandas as pd

from ctxq_assets.report.labels import ROUNDS
from ctxq_assets.study.compare import model_of, plain_name
from ctxq_resources.store.database import open_database

AT_HEADLINE = "SEMI JOIN (FROM skill WHERE headline) USING (round, genre, layer)"
Record = dict[str, Any]  # one row of a query, by column


class Tables:
    """An open skill.duckdb, and the facts about its study that every part of the report needs."""

    def __init__(self, path: Path) -> None:
        self.database = open_database(path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    def __call__(self, sql: str, *parameters: Any) -> pd.DataFrame:
        return self.database.execute(sql, parameters).df()

    def records(self, sql: str, *parameters: Any) -> list[Record]:
        """Returns each row as a dictionary. NULL is None, and so is a number that JSON cannot hold."""
        cursor = self.database.execute(sql, parameters)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, map(_finite, values))) for values in cursor.fetchall()]

    def rows(self, sql: str, *parameters: Any) -> list[Any]:
        """Returns each row with its columns as attributes."""
        return [SimpleNamespace(**record) for record in self.records(sql, *parameters)]

    def setting(self, key: str) -> str | None:
        return self.settings.get(key)

    @cached_property
    def settings(self) -> dict[str, str]:
        return {row.key: row.value_text for row in self.rows("FROM settings")}

    @cached_property
    def genres(self) -> list[str]:
        return self._in_study_order("genre")

    @cached_property
    def rounds(self) -> list[str]:
        return self._in_study_order("round")

    @cached_property
    def models(self) -> list[str]:
        """Names the compared models."""
        return [model for model in dict.fromkeys(map(model_of, self.rounds)) if model]

    @cached_property
    def own_model(self) -> Tables:
        """Returns the tables as they would be with no compared model. They close with these."""
        if not self.models:
            return self
        own = copy(self)
        vars(own).clear()  # of what has been cached about all models
        own.database = self.database.cursor()
        sql = "SELECT database_name, table_name FROM duckdb_columns() WHERE column_name = 'round' AND NOT internal"
        for row in self.rows(sql):
            table = f'"{row.database_name}".main.{row.table_name}'
            kept = f"SELECT *, rowid FROM {table} WHERE round IS NULL OR round NOT LIKE '%.%'"
            own.database.execute(f"CREATE TEMP VIEW {row.table_name} AS {kept}")
        return own

    def headline_layer(self, model: str = "") -> int | None:
        """Returns a model's headline layer. A pin may hold one of its rounds at another."""
        if not model and (layer := self.setting("headline layer")):
            return int(layer)
        return next((layer for name, layer in self._headline_layers.items() if model_of(name) == model), None)

    def model_name(self, model: str = "") -> str:
        """Names a compared model as the study does, and the study's own by its short name and its adapter's."""
        if model:
            return model
        names = [PurePosixPath(name).name or name for name in map(self.setting, ("model", "adapter")) if name]
        own = " with ".join(dict.fromkeys(names))
        return f"{own} (first)" if own in self.models else own

    def round_name(self, name: str) -> str:
        """Names a round, with its layer if a pin holds it at another than its model's."""
        layer = self._headline_layers.get(name)
        if layer in (None, self.headline_layer(model_of(name))):
            return plain_name(name)
        return f"{plain_name(name)}, pinned at layer {layer}"

    def round_label(self, name: str) -> str:
        """Names a round for a reader, by what it reads."""
        if reads := ROUNDS.get(plain_name(name)):
            return f"{reads} ({self.round_name(name)})"
        return self.round_name(name)

    @cached_property
    def _headline_layers(self) -> dict[str, int]:
        sql = "SELECT round, layer FROM skill WHERE headline GROUP BY ALL ORDER BY min(rowid)"
        return {row.round: row.layer for row in self.rows(sql)}

    def _in_study_order(self, column: str) -> list[str]:
        sql = f"SELECT {column} AS name FROM partitions WHERE asset = 'fits' GROUP BY ALL ORDER BY min(rowid)"
        return [row.name for row in self.rows(sql)]


def _finite(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value
