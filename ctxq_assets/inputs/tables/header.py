"""Name the cells of a CSV file or a sheet by its header, which is its first row that is not blank."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from ctxq_assets.inputs.problems import RowError
from ctxq_assets.inputs.tables.row import Row, column_name, is_blank, no_such_column


def header_names(cells: Sequence[Any]) -> list[str]:
    return ["" if is_blank(cell) else column_name(str(cell)) for cell in cells]


@dataclass(frozen=True)
class Header:
    names: list[str]  # "" for a column that has no name
    remedy: str  # what to do about a cell under no name

    @classmethod
    def checked(cls, where: str, cells: Sequence[Any], wanted: Sequence[str], remedy: str) -> Header:
        """Make a header, which must have one of the wanted columns, and no column twice."""
        names = header_names(cells)
        if not set(wanted) & set(names):
            raise no_such_column(where, wanted, names, ". If this row is a title, delete it")
        for name, count in Counter(names).items():
            if name and count > 1:
                raise RowError(where, f"the column `{name}` appears twice")
        return cls(names, remedy)

    def row(self, where: str, cells: Sequence[Any]) -> Row:
        if header_names(cells) == self.names:
            raise RowError(where, "the header appears again. Delete it")
        values = {}
        for name, cell in zip_longest(self.names, cells):
            if name:
                values[name] = cell
            elif values and not is_blank(cell):  # nameless columns before the first name are a data frame's index
                raise RowError(where, f"more cells than the header has names. {self.remedy}")
        return Row(where, values)
