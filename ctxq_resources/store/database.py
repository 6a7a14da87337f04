"""Write and read a DuckDB file that anyone may be holding.

Whoever opens a DuckDB file for writing, as a notebook does by default, locks every other reader out. So the file
is replaced rather than written to, and ctxq itself reads a private twin.
"""

import shutil
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ctxq_resources.errors import StoreError

if TYPE_CHECKING:  # a run with nothing to do must not pay for these imports
    import duckdb
    import pandas as pd

SETTINGS = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


def twin(path: Path) -> Path:
    return path.with_name(f".private-{path.name}")


def replace_database(
    path: Path,
    schema: Mapping[str, Mapping[str, str]],
    batches: Iterable[tuple[str, "pd.DataFrame"]],
    open_tables: Collection[str] = (),
) -> None:
    """`schema` has each table's column types. The caller holds the home's lock.

    An open table gains a text column for each further one that its rows bring.
    """
    import duckdb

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
                if table in open_tables:
                    for name in rows.columns:
                        quoted = name.replace('"', '""')
                        database.execute(f'ALTER TABLE {table} ADD COLUMN IF NOT EXISTS "{quoted}" VARCHAR')
                if len(rows):
                    database.register("batch", rows)
                    database.execute(f"INSERT INTO {table} BY NAME SELECT * FROM batch")
        partial.replace(twin(path))
        shutil.copyfile(twin(path), partial)
        path.with_name(f"{path.name}.wal").unlink(missing_ok=True)  # a holder's log is of the old file
        partial.replace(path)
    except (OSError, duckdb.IOException, duckdb.FatalException, duckdb.TransactionException) as error:
        raise StoreError(f"cannot write {path}: {error}. The store is intact; make room, then run again") from error
    finally:
        for file in leftovers:
            file.unlink(missing_ok=True)


def open_database(path: Path) -> "duckdb.DuckDBPyConnection":
    import duckdb

    return duckdb.connect(twin(path), read_only=True, config=dict(SETTINGS))
