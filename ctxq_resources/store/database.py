"""Write a DuckDB file without ever taking the lock on the one that readers hold."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import duckdb
import pandas as pd

from ctxq_resources.errors import StoreError

SETTINGS = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


def replace_database(
    path: Path, schema: Mapping[str, Mapping[str, str]], batches: Iterable[tuple[str, pd.DataFrame]]
) -> None:
    """`schema` has each table's column types. The caller holds the home's lock."""
    partial = path.with_name(f".{path.name}.partial")
    leftovers = partial, partial.with_name(f"{partial.name}.wal")
    for file in leftovers:
        file.unlink(missing_ok=True)
    try:
        with duckdb.connect(partial, config={**SETTINGS, "memory_limit": "1GB"}) as database:
            for table, columns in schema.items():
                declared = ", ".join(f'"{name}" {kind}' for name, kind in columns.items())
                database.execute(f"CREATE TABLE {table} ({declared})")
            for table, rows in batches:
                if len(rows):
                    database.register("batch", rows)
                    database.execute(f"INSERT INTO {table} BY NAME SELECT * FROM batch")
        partial.replace(path)
    except (duckdb.IOException, duckdb.FatalException, duckdb.TransactionException) as error:
        raise StoreError(f"cannot write {path}: {error}. The store is intact; make room, then run again") from error
    finally:
        for file in leftovers:
            file.unlink(missing_ok=True)


def open_database(path: Path) -> duckdb.DuckDBPyConnection:
    """Attached to a fresh connection: DuckDB would otherwise reuse a replaced file that this process holds."""
    database = duckdb.connect(config=dict(SETTINGS))
    literal = str(path).replace("'", "''")
    database.execute(f"ATTACH '{literal}' AS results (READ_ONLY); USE results")
    return database
