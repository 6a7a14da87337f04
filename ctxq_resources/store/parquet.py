"""Tables in the store. A run with nothing to do must not pay for importing pandas, so each call does."""

import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ctxq_resources.store.files import Store

if TYPE_CHECKING:
    import pandas as pd


def put_table(store: Store, rows: Sequence[Mapping[str, Any]] | Mapping[str, Any]) -> str:
    """Stores a table that is given row by row, or column by column."""
    import pandas as pd

    return store.put_bytes(pd.DataFrame(rows).to_parquet(index=False), "parquet")


def get_table(store: Store, name: str) -> pd.DataFrame:
    import pandas as pd

    return pd.read_parquet(io.BytesIO(store.get_bytes(name)))
