"""The GPU hours that a store's jobs have used or could still use, and what that leaves for the next."""

import time
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field

from ctxq_resources.compute.settings import RemoteSettings
from ctxq_resources.errors import CtxqError
from ctxq_resources.store.files import Store

SHORTEST_ATTEMPT_HOURS = 1 / 6  # less would be spent on loading the model


class Job(BaseModel):
    """A task that was sent to other machines. The store keeps it, so that the cap counts it and a restart finds it."""

    name: str  # by which its scheduler knows it
    shares: int
    hours: float  # its worst case while it is open, and then what it used
    entry_point: str = ""
    task: Any = None
    gpus_a_share: int = 1
    attempts: int = 1  # the most that each share may make
    needs_gpu: bool = True
    open: bool = True
    accepted: bool = False
    created: float = Field(default_factory=lambda: time.time())
    started: float | None = None  # when its present spell of running began
    ran_seconds: float = 0  # in earlier spells

    @property
    def id(self) -> str:
        return self.name.rpartition("/")[2]

    def save(self, store: Store) -> None:
        store.put_record(f"jobs/{self.id}", self.model_dump(mode="json"))


@dataclass(frozen=True)
class Allowance:
    seconds: int  # for each attempt at each share
    gpu_hours: float  # if every attempt takes that long


def hours_used(store: Store) -> float:
    """Sums the GPU hours of a store's jobs. One that has not ended counts at its worst case."""
    return sum(job["hours"] for job in store.records("jobs").values())


def open_jobs(store: Store) -> dict[str, Job]:
    return {name.removeprefix("jobs/"): Job(**job) for name, job in store.records("jobs").items() if job["open"]}


def allowance(store: Store, settings: RemoteSettings, shares: int, estimate: float) -> Allowance:
    """Sets a time limit under which every attempt at every share fits in what is left of the cap."""
    used, start_up = hours_used(store), settings.start_up_hours
    left = settings.max_gpu_hours - used
    gpu_attempts = shares * settings.gpus_a_share * (settings.retries + 1)
    hours = min(settings.max_run_hours, left / gpu_attempts - start_up)
    least = max(SHORTEST_ATTEMPT_HOURS, estimate / shares)
    if hours < min(least, settings.max_run_hours) or estimate > left:
        needed = used + gpu_attempts * (least + start_up)
        verb = "rented" if settings.key == "gce" else "submitted"
        raise CtxqError(
            f"nothing was {verb}: {used:.1f} of the cap of {settings.max_gpu_hours:g} GPU hours is used, and this job "
            f"could pass it with retries. Raise `{settings.key}.max_gpu_hours` to {needed + 0.05:.1f} or more, "
            "or lower `gpus` or `retries`"
        )
    return Allowance(int(hours * 3600), gpu_attempts * (hours + start_up))
