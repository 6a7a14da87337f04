"""One row of a table, in whichever format it came, and the ways to take a value from it."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ctxq_assets.inputs.problems import RowError

LONGEST_TEXT = 2**20
LISTED_COLUMNS = 12
RESERVED = "\x00\ufdd0\ufdd1"  # the last two stand in for control tokens while a template renders
NOT_AVAILABLE = ("na", "n/a", "#n/a", "nan", "<na>")
NOTHING = ("none", "null", "-")


class MissingMark(str):
    """A cell such as a bare NA, which is how R, pandas and people write "no value" in a CSV file or a sheet."""

    @staticmethod
    def spells(cell: str) -> bool:
        return cell.strip().lower() in NOT_AVAILABLE + NOTHING

    @property
    def not_available(self) -> bool:
        """Whether it is one of the marks that programs write, and not a word such as "none", which may be meant."""
        return self.strip().lower() in NOT_AVAILABLE


@dataclass(frozen=True)
class Unreadable:
    """A cell with no usable value. It is a fault only in a column that the study reads."""

    cause: str
    shown: str  # what the spreadsheet shows, or near it


class UnusableText(RowError):
    """A value is text, but cannot be given to a model."""


@dataclass(frozen=True)
class Row:
    where: str  # such as "chat.csv, row 3"
    values: dict[str, Any]  # by column, spelt as `column_name` gives it
    exact: bool = False  # whether the format marks where text starts and ends, so that outer spaces are meant

    @classmethod
    def of(cls, where: str, record: Mapping[Any, Any]) -> Row:
        """Make a row from a record of JSON, Parquet or the hub."""
        values = {column_name(str(key)): value for key, value in record.items()}
        if len(values) < len(record):
            raise RowError(where, "two columns differ only in case or spacing")
        return cls(where, values, exact=True)

    @property
    def blank(self) -> bool:
        return all(is_blank(value) for value in self.values.values())

    def has(self, column: str) -> bool:
        """Return whether an optional column holds a value: neither a blank nor a mark such as NA."""
        value = self.values.get(column)
        return not (is_blank(value) or isinstance(value, MissingMark))

    def verbatim(self, column: str) -> str:
        """Return a value character for character, or "" if there is none."""
        return as_text(self.values.get(column), self.where, f"`{column}`")

    def text(self, *columns: str) -> str:
        """Return the first of these columns that the row has, without outer spaces, or "" if it has none."""
        column = next((name for name in columns if name in self.values), columns[0])
        return self.verbatim(column).replace("\r\n", "\n").replace("\r", "\n").strip()

    def prompt_text(self, column: str) -> str:
        """Return text for the model: exact where the format is, and otherwise without the spaces of typing."""
        return self.verbatim(column) if self.exact else self.text(column)

    def nested(self, column: str) -> Any:
        """Return a list or an object, which a CSV cell holds as JSON, or None if there is none."""
        if not self.has(column):
            return None
        value = self.values[column]
        if isinstance(value, Unreadable):
            raise RowError(self.where, f"`{column}` {value.cause}")
        if not isinstance(value, str):
            return value
        try:
            return json.loads(value.strip())
        except (ValueError, RecursionError) as error:
            cause = f"`{column}` is not valid JSON, which needs double quotes"
            raise RowError(self.where, f"{cause} ({error})", kind=cause) from None


def column_name(name: str) -> str:
    """Return the one spelling of a column's name: lower case, with underscores for spaces."""
    return "_".join(name.lower().split())


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or value != value  # pandas writes NaN for a blank


def as_text(value: Any, where: str, what: str) -> str:
    """Return a string or a number as text that a tokenizer can take. `what` names the value in an error."""
    if value is None or value != value:
        return ""
    if isinstance(value, Unreadable):
        raise RowError(where, f"{what} {value.cause}")
    if isinstance(value, dict):
        raise RowError(where, f'{what} must be text, not an object. From pandas, save with orient="records"')
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise RowError(where, f"{what} must be text, not {type(value).__name__}")
    text = str(value)
    if len(text) > LONGEST_TEXT:
        raise UnusableText(where, f"{what} is over the limit of {LONGEST_TEXT:,} characters")
    if any(character in text for character in RESERVED) or text.encode(errors="replace").decode() != text:
        raise UnusableText(where, f"{what} holds a NUL or an invalid Unicode character")
    return text


def no_such_column(where: str, wanted: Sequence[str], found: Iterable[str], hint: str = "") -> RowError:
    """Return the error for a row or a header that has none of the wanted columns."""
    names = [f"`{name[:60]}`" for name in found if name]
    listed = ", ".join(names[:LISTED_COLUMNS]) + (", ..." if len(names) > LISTED_COLUMNS else "")
    missing = " or ".join(f"`{name}`" for name in wanted[:2])
    remedy = "If it has another name, give that in the source's `columns`"
    return RowError(where, f"there is no {missing} column, only {listed}. {remedy}{hint}")
