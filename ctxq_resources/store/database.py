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
    import pyarrow as pa

SETTINGS = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
# More threads cost more in merging what each wrote than they save, and give a larger file.
FOR_WRITING = {"memory_limit": "1GB", "threads": "1"}


def twin(path: Path) -> Path:
    return path.with_name(f".private-{path.name}")


def replace_database(
    path: Path,
    schema: Mapping[str, Mapping[str, str]],
    batches: Iterable[tuple[str, pa.Table]],
    open_tables: Collection[str] = (),
) -> None:
    """Writes the file anew. `schema` has each table's column types. The caller holds the home's lock.

    An open table gains a text column for each further one that its rows bring.
    """
    import duckdb

    partial = path.with_name(f".{path.name}.partial")
    leftovers = partial, partial.with_name(f"{partial.name}.wal")
    for file in leftovers:
        file.unlink(missing_ok=True)
    try:
        with duckdb.connect(partial, config={**SETTINGS, **FOR_WRITING}) as database:
            database.begin()  # one commit, rather than one for each batch
            for table, columns in schema.items():
                database.execute(f"CREATE TABLE {table} ({_declared(columns)})")
            for table, rows in batches:
                if table in open_tables:
                    for name in rows.column_names:
                        quoted = name.replace('"', '""')
                        database.execute(f'ALTER TABLE {table} ADD COLUMN IF NOT EXISTS "{quoted}" VARCHAR')
                if len(rows):
                    database.register("batch", rows)
                    database.execute(f"INSERT INTO {table} BY NAME SELECT * FROM batch")
            database.commit()
        partial.replace(twin(path))
        shutil.copyfile(twin(path), partial)
        path.with_name(f"{path.name}.wal").unlink(missing_ok=True)  # a holder's log is of the old file
        partial.replace(path)
    except (OSError, duckdb.IOException, duckdb.FatalException, duckdb.TransactionException) as error:
        raise StoreError(f"cannot write {path}: {error}. The store is intact; make room, then run again") from error
    finally:
        for file in leftovers:
            file.unlink(missing_ok=True)


def copy_database(source: Path, path: Path, schema: Mapping[str, Mapping[str, str]]) -> None:
    """Makes a copy that `open_database(path)` reads. It gains, empty, the tables and columns that it lacks."""
    import duckdb

    shutil.copyfile(source, twin(path))
    try:
        with duckdb.connect(twin(path), config=dict(SETTINGS)) as database:
            present = set(database.execute("SELECT table_name, column_name FROM duckdb_columns()").fetchall())
            if ("partitions", "revision") not in present:
                raise StoreError(f"{source} is a DuckDB file, but ctxq did not write it")
            database.begin()
            for table, columns in schema.items():
                if not any((table, name) in present for name in columns):
                    database.execute(f"CREATE TABLE {table} ({_declared(columns)})")
                    continue
                for name, kind in columns.items():
                    if (table, name) not in present:
                        database.execute(f"ALTER TABLE {table} ADD COLUMN {_declared({name: kind})}")
            database.commit()
    except duckdb.Error as error:
        raise StoreError(f"cannot read {source} as a skill.duckdb: {error}") from error


def _declared(columns: Mapping[str, str]) -> str:
    return ", ".join(f'"{name}" {kind}' for name, kind in columns.items())


def open_database(path: Path) -> duckdb.DuckDBPyConnection:
    import duckdb

    return duckdb.connect(twin(path), read_only=True, config=dict(SETTINGS))
