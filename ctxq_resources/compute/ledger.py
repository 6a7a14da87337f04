"""The GPU hours that a store's jobs have used or could still use, and what that leaves for the next."""

from typing import Any

from ctxq_resources.compute.settings import GceSettings
from ctxq_resources.errors import CtxqError
from ctxq_resources.store.files import Store

START_UP_HOURS = 1 / 6  # booting, drivers, the image and the model; billed, but outside an attempt's time limit


def hours_used(store: Store) -> float:
    """A job that has not ended counts at its worst case."""
    return sum(job["hours"] for job in store.records("jobs").values())


def open_jobs(store: Store) -> dict[str, dict[str, Any]]:
    return {name.removeprefix("jobs/"): job for name, job in store.records("jobs").items() if job["open"]}


def allowance(store: Store, settings: GceSettings, shares: int, estimate: float) -> tuple[int, float]:
    """Seconds for each attempt, such that every attempt at every share fits under the cap; and their GPU hours."""
    used, attempts = hours_used(store), settings.retries + 1
    hours = min(settings.max_run_hours, (settings.max_gpu_hours - used) / (shares * attempts) - START_UP_HOURS)
    least = max(START_UP_HOURS, estimate / shares)
    if hours < min(least, settings.max_run_hours) or estimate > settings.max_gpu_hours - used:
        needed = used + shares * attempts * (least + START_UP_HOURS)
        raise CtxqError(
            f"nothing was rented: {used:.1f} of the cap of {settings.max_gpu_hours:g} GPU hours is used, and this job "
            f"could pass it with retries. Raise `gce.max_gpu_hours` to {needed + 0.05:.1f} or more, "
            "or lower `gpus` or `retries`"
        )
    return int(hours * 3600), shares * attempts * (hours + START_UP_HOURS)
