"""Each attempt notes in the store how long it has run, since the cluster may keep no accounts."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pydantic import BaseModel

from ctxq_resources.errors import StoreError
from ctxq_resources.store.files import Store

NOTE_SECONDS = 10


class Usage(BaseModel):
    share: int
    attempt: int  # from 0
    seconds: float  # at most: it counts up to when the next note is due


def usage_of(store: Store, job: str) -> list[Usage]:
    return [Usage(**body) for body in store.records(f"reports/usage/{job}").values()]


@contextmanager
def noting_usage(store: Store, job: str, share: int, attempt: int) -> Iterator[None]:
    began, done = float(os.environ.get("SLURM_JOB_START_TIME") or time.time()), threading.Event()

    def note(ahead: float) -> None:
        usage = Usage(share=share, attempt=attempt, seconds=max(0, time.time() - began) + ahead)
        store.put_record(f"reports/usage/{job}/{share}-{attempt}", usage.model_dump())

    def keep_noting() -> None:
        while not done.wait(NOTE_SECONDS):
            with suppress(StoreError):  # the work's own next write will report a full disk
                note(NOTE_SECONDS)

    note(NOTE_SECONDS)
    noter = threading.Thread(target=keep_noting, daemon=True)
    noter.start()
    try:
        yield
    finally:
        done.set()
        noter.join()
        note(0)
