"""What every place that runs tasks has in common, and the simplest such place."""

from dataclasses import dataclass
from typing import Protocol

from ctxq_resources.compute.settings import Remote
from ctxq_resources.compute.task import Share, Task
from ctxq_resources.store.files import Store


class Compute(Protocol):
    @property
    def rented(self) -> bool:
        """Says whether a job there is slow to start and is paid for, so that it should take all the work it can."""

    @property
    def shares_files(self) -> bool:
        """Says whether a task there sees this machine's folders."""

    def run(self, task: Task) -> None:
        """Returns once all of the task's shares have ended."""

    def reattach(self) -> None:
        """Waits for any job that an earlier run left running."""


class Machines(Protocol):
    def compute(self, store: Store, remote: Remote | None) -> Compute:
        """Returns the place where a study with these settings runs its tasks."""


@dataclass(frozen=True)
class Local:
    """It runs a task in this process."""

    store: Store
    rented = False
    shares_files = True

    def run(self, task: Task) -> None:
        task.run(self.store, Share())

    def reattach(self) -> None:
        """A task here cannot outlive its run."""


class ThisMachine:
    """It rents nothing, whatever the study says."""

    def compute(self, store: Store, remote: Remote | None) -> Compute:
        return Local(store)
