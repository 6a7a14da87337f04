"""Report what is wrong with the rows of a table: one line for one cause, however many rows have it."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager

from ctxq_resources.errors import InputError

LISTED_ROWS = 5


class RowError(InputError):
    """A fault in one row. Faults of one `kind` have one remedy; by default, those are the ones with the same words."""

    def __init__(self, where: str, cause: str, kind: str = "") -> None:
        super().__init__(f"{where}: {cause}")
        self.where, self.cause, self.kind = where, cause, kind or cause


class RowProblems:
    """Collects the faults of many rows, so that they can be reported together."""

    def __init__(self) -> None:
        self._by_cause: dict[tuple[str, str], list[RowError]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_cause)

    def add(self, error: RowError) -> None:
        self._by_cause.setdefault((table_of(error.where), error.kind), []).append(error)

    @contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
        except RowError as error:
            self.add(error)

    def lines(self) -> list[str]:
        """Return a line for each cause in each table. It describes the first row, and lists the next few."""
        lines = []
        for first, *others in self._by_cause.values():
            listed = ", ".join(other.where.rpartition(", ")[2] for other in others[:LISTED_ROWS])
            if len(others) > LISTED_ROWS:
                listed += f" and {len(others) - LISTED_ROWS:,} more"
            lines.append(f"{first} (likewise {listed})" if others else str(first))
        return lines


@contextmanager
def collecting(problems: list[str], prefix: str = "") -> Iterator[None]:
    """Add an input error's problems to the list rather than stop, so that other inputs are still checked."""
    try:
        yield
    except InputError as error:
        problems += [prefix + problem for problem in error.problems]


def table_of(where: str) -> str:
    """Return the file or data set of a place such as "chat.csv, row 3"."""
    return where.rpartition(", ")[0]


def repeats[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> Iterator[tuple[Item, Item]]:
    """Yield (first, again) for each item whose key an earlier item had."""
    seen: dict[Hashable, Item] = {}
    for item in items:
        first = seen.setdefault(key(item), item)
        if first is not item:
            yield first, item
