"""Turn the rows that assets give into a few large Arrow tables, since each insert into DuckDB has a fixed cost."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ctxq_assets.lineage.rows import Coded, Columns, TableRows

ARROW_TYPES = {
    "VARCHAR": pa.string(),
    "INTEGER": pa.int32(),
    "BOOLEAN": pa.bool_(),
    "INTEGER[]": pa.list_(pa.int32()),
    "DOUBLE": pa.float64(),
}
MOST_HELD = 250_000  # rows of one table


def as_arrow(rows: TableRows, labels: Mapping[str, str], columns: Columns) -> pa.Table:
    """Returns the rows, each with the labels, in their columns' types. NaN is NULL, and a further column is text."""
    given = dict(rows) if isinstance(rows, Mapping) else dict(pd.DataFrame(rows).items())
    arrays = {name: _array(values) for name, values in given.items() if _is_column(values)}
    count = max(map(len, arrays.values()), default=0)
    shared = {name: value for name, value in given.items() if name not in arrays} | dict(labels)
    arrays |= {name: pa.repeat(pa.scalar(value, from_pandas=True), count) for name, value in shared.items()}
    return pa.table({name: array.cast(ARROW_TYPES[columns.get(name, "VARCHAR")]) for name, array in arrays.items()})


def gathered(batches: Iterable[tuple[str, pa.Table]]) -> Iterator[tuple[str, pa.Table]]:
    """Joins each table's batches, in their order, up to a size that keeps memory small."""
    held: dict[str, list[pa.Table]] = defaultdict(list)
    for table, rows in batches:
        held[table].append(rows)
        if sum(map(len, held[table])) >= MOST_HELD:
            yield table, pa.concat_tables(held.pop(table), promote_options="default")
    for table, rest in held.items():
        yield table, pa.concat_tables(rest, promote_options="default")


def _is_column(values: Any) -> bool:
    return isinstance(values, Coded | np.ndarray | pd.Series | Sequence) and not isinstance(values, str)


def _array(values: Any) -> pa.Array:
    if isinstance(values, Coded):
        return pa.array(values.labels, pa.string()).take(values.codes)
    return pa.array(values, from_pandas=True)
