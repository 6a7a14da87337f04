"""Query skill.duckdb for the report."""

from copy import copy
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import pandas as pd

from ctxq_assets.report.labels import ROUNDS
from ctxq_assets.study.compare import model_of
from ctxq_resources.store.database import open_database

AT_HEADLINE = "SEMI JOIN (FROM skill WHERE headline) USING (round, genre, layer)"


class Tables:
    def __init__(self, path: Path) -> None:
        self.database = open_database(path)

    @cached_property
    def models(self) -> list[str]:
        """Names the compared models."""
        return [model for model in dict.fromkeys(map(model_of, self.rounds)) if model]

    @cached_property
    def own_model(self) -> "Tables":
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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    def __call__(self, sql: str, *parameters: Any) -> pd.DataFrame:
        return self.database.execute(sql, parameters).df()

    def rows(self, sql: str, *parameters: Any) -> list[Any]:
        """Returns each row with its columns as attributes. NULL is None, where a data frame would have a truthy NaN."""
        cursor = self.database.execute(sql, parameters)
        names = [column[0] for column in cursor.description]
        return [SimpleNamespace(**dict(zip(names, values))) for values in cursor.fetchall()]

    def _in_study_order(self, column: str) -> list[str]:
        sql = f"SELECT {column} FROM partitions WHERE asset = 'fits' GROUP BY ALL ORDER BY min(rowid)"
        return self(sql)[column].tolist()

    @cached_property
    def genres(self) -> list[str]:
        return self._in_study_order("genre")

    @cached_property
    def rounds(self) -> list[str]:
        return self._in_study_order("round")

    @cached_property
    def other_layers(self) -> dict[str, int]:
        """Returns the headline layer of each round whose pin holds it at another than the study's."""
        rows = self.rows("SELECT DISTINCT round, layer FROM skill WHERE headline")
        return {row.round: row.layer for row in rows if str(row.layer) != self.headline_layer}

    @cached_property
    def headline_layer(self) -> str | None:
        return self.setting("headline layer")

    def round_name(self, name: str) -> str:
        """Names a round, with its layer if that is not the one that the heading gives."""
        return f"{name}, pinned at layer {self.other_layers[name]}" if name in self.other_layers else name

    def round_label(self, name: str) -> str:
        """Names a round for a reader, by what it reads."""
        return f"{ROUNDS[name]} ({self.round_name(name)})" if name in ROUNDS else self.round_name(name)

    def setting(self, key: str) -> str | None:
        return next((row.value_text for row in self.rows("FROM settings WHERE key = ?", key)), None)
