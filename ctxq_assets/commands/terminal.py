"""Text and progress bars. Markup is off, since names and answers are the user's text."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from ctxq_assets.report.escaping import printable
from ctxq_resources.progress import Update, listening, throttled

LOG_SECONDS = 20


def say(text: object = "", style: str | None = None) -> None:
    if isinstance(text, str):
        text = printable(text)
    Console(markup=False, highlight=False, emoji=False, soft_wrap=isinstance(text, str)).print(text, style=style)


@contextmanager
def progress_display() -> Iterator[Callable[[Update], None]]:
    """Yields a function that shows an update: as a bar in a terminal, and as a line now and then in a log."""
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "0" if Console().is_terminal else "1")
    warnings.filterwarnings("ignore", "Cannot disable progress bars")  # in a terminal, a download keeps its bar
    if not Console().is_terminal:
        yield throttled(_say_if_under_way, LOG_SECONDS)
        return
    with Progress(BarColumn(), TextColumn("{task.description}", markup=False), transient=True) as bar:
        task = bar.add_task("", visible=False)

        def show(update: Update) -> None:
            under_way = update.done < update.total
            bar.update(task, description=str(update), completed=update.done, total=update.total, visible=under_way)

        yield show


@contextmanager
def showing_progress() -> Iterator[None]:
    """Shows the progress of whatever is done within."""
    with progress_display() as show, listening(show):
        yield


def _say_if_under_way(update: Update) -> None:
    if update.done < update.total:
        say(f"  {update}")


def size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"
