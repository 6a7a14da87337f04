"""One writer to a bucket. A home's own lock cannot reach other homes or machines, so each writer takes a lease."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel

from ctxq_resources.errors import StoreError
from ctxq_resources.store.backends import Bucket
from ctxq_resources.store.files import Store
from ctxq_resources.store.hashing import digest

RENEW_SECONDS, LAPSE_SECONDS = 30, 180


class Lease(BaseModel):
    holder: str
    renewed: float


@contextmanager
def sole_writer(store: Store, home: Path) -> Iterator[None]:
    """Refuses if another home is writing. The caller holds this home's lock, so its own old lease is a dead one."""
    backend = store.lasting_backend
    if not isinstance(backend, Bucket):
        yield
        return
    leases, holder, done = Store(backend), f"{home} on {socket.gethostname()}", threading.Event()
    name, renewed = f"writers/{digest(holder)}", 0.0

    def claim() -> None:
        """Writes before it looks, so that of two writers who start together at least one sees the other."""
        nonlocal renewed
        now = time.time()
        leases.put_record(name, Lease(holder=holder, renewed=now).model_dump())
        for other in (Lease(**body) for body in leases.records("writers").values()):
            if other.holder != holder and now - other.renewed < LAPSE_SECONDS:
                leases.drop_record(name)
                raise StoreError(
                    f"the run in {other.holder} is writing to {backend.address}, which takes one writer at a time. "
                    f"Wait for it. If it was killed, its lease lapses within {LAPSE_SECONDS // 60} minutes"
                )
        renewed = now

    def keep_renewing() -> None:
        while not done.wait(RENEW_SECONDS):
            with suppress(Exception):  # if the lease is really lost, the next write finds out
                claim()

    def claim_again_if_lapsed() -> None:
        if time.time() - renewed >= LAPSE_SECONDS:  # as after a laptop has slept
            claim()

    claim()
    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    store.before_writing = claim_again_if_lapsed
    try:
        yield
    finally:
        store.before_writing = None
        done.set()
        renewer.join()
        leases.drop_record(name)
