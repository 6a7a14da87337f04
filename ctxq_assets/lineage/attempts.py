"""The last try at building a partition, until it has published."""

import time
from typing import Literal

from pydantic import BaseModel, Field

from ctxq_resources.gates import Gate
from ctxq_resources.store.files import Store

INTERRUPTED = "its run was cancelled or killed before it finished"


class Attempt(BaseModel):
    """`prepared` means that another partition's job has done the work, and this one has yet to publish it."""

    outcome: Literal["running", "interrupted", "failed", "prepared"]
    reason: str = ""
    gates: list[Gate] = []
    shared_with: list[str] = []  # the other nodes that its job served
    time: float = Field(default_factory=time.time)


class Attempts:
    """Attempts are kept by a node's aim, which `Plan.aim` explains."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def all(self) -> dict[str, Attempt]:
        records = self.store.records("attempts")
        return {name.removeprefix("attempts/"): Attempt(**body) for name, body in records.items()}

    def put(self, aim: str, attempt: Attempt) -> None:
        self.store.put_record(f"attempts/{aim}", attempt.model_dump(mode="json"))

    def drop(self, aim: str) -> None:
        self.store.drop_record(f"attempts/{aim}")

    def interrupt_running(self) -> None:
        """Whoever has just become the only writer knows that nothing else is still running."""
        for aim, attempt in self.all().items():
            if attempt.outcome == "running":
                self.put(aim, Attempt(outcome="interrupted", reason=INTERRUPTED, time=attempt.time))
