"""Keep Python's garbage collector from walking the millions of objects that torch, Transformers and Dagster import."""

import gc

YOUNG_OBJECTS = 100_000  # Python's own threshold is 2,000


def collect_garbage_seldom() -> None:
    """Changes the whole process, so only an entry point calls it."""
    gc.set_threshold(YOUNG_OBJECTS, 20, 20)
