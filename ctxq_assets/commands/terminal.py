"""Text and progress bars. Markup is off, since names and answers are the user's text."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from ctxq_assets.report.escaping import printable
from ctxq_resources.progress import Update, listening

LOG_SECONDS = 15


def say(text: object = "", style: str | None = None) -> None:
    if isinstance(text, str):
        text = printable(text)
    Console(markup=False, highlight=False, emoji=False, soft_wrap=isinstance(text, str)).print(text, style=style)


@contextmanager
def showing_progress() -> Iterator[None]:
    """A bar in a terminal; a line now and then in a log."""
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "0" if Console().is_terminal else "1")
    if not Console().is_terminal:
        with listening(lambda update: say(f"  {update}") if 0 < update.done < update.total else None, LOG_SECONDS):
            yield
        return
    with Progress(BarColumn(), TextColumn("{task.description}", markup=False), transient=True) as bar:
        task = bar.add_task("", visible=False)

        def show(update: Update) -> None:
            bar.update(
                task,
                description=str(update),
                completed=update.done,
                total=update.total,
                visible=update.done < update.total,
            )

        with listening(show):
            yield


def size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"
