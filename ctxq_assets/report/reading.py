"""Query skill.duckdb for the report."""

from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd

from ctxq_resources.store.database import open_database

AT_HEADLINE = "SEMI JOIN (FROM skill WHERE headline) USING (round, genre, layer)"


class Tables:
    def __init__(self, path: Path) -> None:
        self.database = open_database(path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    def __call__(self, sql: str, *parameters: Any) -> pd.DataFrame:
        return self.database.execute(sql, parameters).df()

    def _in_study_order(self, column: str) -> list[str]:
        sql = f"SELECT {column} FROM partitions WHERE asset = 'fits' GROUP BY ALL ORDER BY min(rowid)"
        return self(sql)[column].tolist()

    @cached_property
    def genres(self) -> list[str]:
        return self._in_study_order("genre")

    @cached_property
    def rounds(self) -> list[str]:
        return self._in_study_order("round")

    def setting(self, key: str) -> str | None:
        return next(iter(self("FROM settings WHERE key = ?", key).value_text), None)
