"""The folder that holds a study's results, and the lock that gives it one writer at a time."""

import errno
import os
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from ctxq_resources.errors import StoreError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
SQLITE_CANNOT_WRITE = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN")


@cache
def _lock(folder: Path) -> FileLock:
    """Returns one object for a folder, since a lock is re-entrant only through the same object."""
    return FileLock(folder / ".lock")


@dataclass(frozen=True)
class Home:
    folder: Path

    @property
    def database(self) -> Path:
        return self.folder / "skill.duckdb"

    @property
    def report(self) -> Path:
        return self.folder / "report" / "index.html"

    @property
    def last_run(self) -> Path:
        """Returns the file that says which study ran here last, and where its store is."""
        return self.folder / "last-run.json"

    @property
    def nearest_folder(self) -> Path:
        """Returns the home, or the nearest parent that exists if the home does not yet."""
        return next(folder for folder in (self.folder, *self.folder.parents) if folder.exists())

    @property
    def writable(self) -> bool:
        return os.access(self.nearest_folder, os.W_OK)

    @property
    def held(self) -> bool:
        """Says whether this thread holds the lock."""
        return _lock(self.folder).is_locked

    @property
    def busy(self) -> bool:
        """Says whether someone else holds the lock."""
        if not (self.folder.exists() and self.writable):
            return False
        try:
            with _lock(self.folder).acquire(timeout=0):
                return False
        except Timeout:
            return True

    @contextmanager
    def lock(self, wait: bool = True) -> Iterator[None]:
        """Holds the lock, which the system frees if its holder is killed. Without `wait` it may raise `Timeout`."""
        with self.writing():
            if wait and self.busy:
                print(f"Waiting for another run in {self.folder}", file=sys.stderr)
            with _lock(self.folder).acquire(timeout=-1 if wait else 0):
                yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Makes the home, and explains why it cannot be written if that is so."""
        if not self.writable:
            raise StoreError(f"{self.folder} is read-only, and this would write to it. Copy it, and pass --home")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            yield
        except Exception as error:
            if (explained := self.explained(error)) is not error:
                raise explained from error
            raise

    def explained(self, error: Exception) -> Exception:
        """Puts a full disk in plain words. SQLite, which keeps Dagster's history, names no folder and no remedy."""
        if isinstance(error, StoreError) or not _lacks_room(error):
            return error
        remedy = "Finished work is kept; make room, then run again"
        return StoreError(f"cannot write in {self.folder}: No space left on device. {remedy}")


def _lacks_room(error: BaseException | None) -> bool:
    seen = []
    while error is not None and error not in seen:  # an error that is raised again can be its own cause's context
        seen.append(error)
        if isinstance(error, OSError) and error.errno in NO_ROOM:
            return True
        if isinstance(error, sqlite3.OperationalError) and error.sqlite_errorname.startswith(SQLITE_CANNOT_WRITE):
            return True
        error = error.__cause__ or error.__context__
    return False
