"""Parquet, read a batch at a time."""

from collections.abc import Iterator
from pathlib import Path

from ctxq_assets.inputs.tables.row import Row
from ctxq_resources.errors import InputError

BATCH_ROWS = 1024


def parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            # pandas stores a nameless index as a column.
            columns = [name for name in file.schema_arrow.names if not name.startswith("__index")]
            records = (record for batch in file.iter_batches(BATCH_ROWS) for record in batch.to_pylist())
            for number, record in enumerate(records, 1):
                yield Row.of(f"{path}, row {number}", {name: record[name] for name in columns})
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"cannot read {path}: {error}") from None
