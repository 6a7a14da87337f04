"""Tables in the store."""

import io

import pandas as pd

from ctxq_resources.store.files import Store


def put_table(store: Store, table: pd.DataFrame) -> str:
    return store.put_bytes(table.to_parquet(index=False), "parquet")


def get_table(store: Store, name: str) -> pd.DataFrame:
    return pd.read_parquet(io.BytesIO(store.get_bytes(name)))
