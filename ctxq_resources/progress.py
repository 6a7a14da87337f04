"""Long work reports here; the terminal, Dagster and a VM each listen in their own way."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta


@dataclass(frozen=True)
class Update:
    label: str
    done: float
    total: float
    seconds_left: float | None

    @property
    def is_news(self) -> bool:
        """Says whether it tells of an event, and measures no work."""
        return self.total == 0

    def __str__(self) -> str:
        if self.is_news:
            return self.label
        left = "" if self.seconds_left is None else f", {timedelta(seconds=round(self.seconds_left))} left"
        return f"{self.label}: {self.done / max(self.total, 1):.0%}{left}"


_listeners: list[Callable[[Update], None]] = []


def throttled(listener: Callable[[Update], object], every: float, at_once: bool = False) -> Callable[[Update], None]:
    """Returns a listener that passes on an update at most `every` so many seconds, and always a last one."""
    last = -math.inf if at_once else time.monotonic()

    def pass_on(update: Update) -> None:
        nonlocal last
        if time.monotonic() - last >= every or update.done >= update.total:
            last = time.monotonic()
            listener(update)

    return pass_on


@contextmanager
def listening(listener: Callable[[Update], None], every: float = 0) -> Iterator[None]:
    """`every` is the least number of seconds between two updates, other than a first and a last one."""
    added = throttled(listener, every, at_once=True)
    _listeners.append(added)
    try:
        yield
    finally:
        _listeners.remove(added)


def announce(update: Update) -> None:
    for listener in _listeners:
        listener(update)


def tell(news: str) -> None:
    """Announces an event, which no listener's throttle holds back."""
    announce(Update(news, 0, 0, None))


class Tracker:
    def __init__(self, label: str, total: float) -> None:
        self.label, self.total, self.done, self.started = label, total, 0.0, time.monotonic()
        if total:
            announce(Update(label, 0, total, None))

    def advance(self, amount: float = 1) -> None:
        self.done += amount
        left = (time.monotonic() - self.started) * (self.total - self.done) / self.done if self.done else None
        announce(Update(self.label, self.done, self.total, left))
