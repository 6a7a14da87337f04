"""CSV and TSV. The header decides the separator, and whatever could be read two ways is refused.

The parser is the standard library's, in its strict mode. The fast parser of pandas, and DuckDB's, both join or drop
rows around a stray quote without a word.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ctxq_assets.inputs.problems import RowError
from ctxq_assets.inputs.tables.header import Header, header_names
from ctxq_assets.inputs.tables.row import MissingMark, Row

SEPARATORS = ",;\t"
NO_SEPARATOR = "\x00"  # no text holds it
EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\s]*', re.IGNORECASE)


@dataclass(frozen=True)
class Record:
    where: str
    cells: list[str]  # without the spaces that the parser skips in order to find a quote
    source: str  # as it stands in the file


def delimited_rows(path: Path, text: str, columns: Sequence[str]) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = io.StringIO(text, newline="").readlines()
    separators = SEPARATORS
    if lines and (hint := EXCEL_HINT.fullmatch(lines[0])):
        separators, lines[0] = hint[1], "\n"
    header_line = next((line for line in lines if line.strip(f'{separators} "\r\n')), None)
    if header_line is None:
        return
    separator = _separator(header_line, separators, columns)
    first, *records = _records(path, lines, separator, lines.index(header_line))
    remedy = f"Put text that holds {separator!r} in double quotes"
    header = Header.checked(first.where, first.cells, columns, remedy)
    fewest = min((len(record.cells) for record in records), default=0)
    for record in records:
        row = header.row(record.where, _values(record, separator))
        # Where other rows leave the last columns off, a sentence's own comma could spill into one of them.
        spilt = any(cell and f"{separator} {cell}" in record.source for cell in record.cells[fewest:])
        if spilt and f"{separator} " not in header_line:
            raise RowError(record.where, f"more cells than the other rows have. {remedy}")
        yield row


def _separator(header_line: str, separators: str, columns: Sequence[str]) -> str:
    """Return the separator under which the header has a wanted column, and the most columns."""
    splits = {separator: header_names(_split(header_line, separator, skip_spaces=True)) for separator in separators}
    best = max(splits, key=lambda separator: (bool(set(columns) & set(splits[separator])), len(splits[separator])))
    return best if len(splits[best]) > 1 else NO_SEPARATOR  # with one column, a comma is just text


def _split(source: str, separator: str, *, skip_spaces: bool) -> list[str]:
    return next(csv.reader(io.StringIO(source, newline=""), delimiter=separator, skipinitialspace=skip_spaces), [])


def _records(path: Path, lines: list[str], separator: str, blank_lines: int) -> Iterator[Record]:
    """Yield the records that are not blank, numbered as a spreadsheet would number them."""
    lines = lines[blank_lines:]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    number, start = blank_lines + 1, 0
    try:
        for cells in reader:
            if any(cells):
                source = "".join(lines[start : reader.line_num])
                yield Record(f"{path}, row {number}", cells, source)
            number, start = number + 1, reader.line_num
    except csv.Error:
        cause = 'a double quote is unclosed or stray. Quote the whole cell, and write " as ""'
        raise RowError(f"{path}, row {number}", cause) from None


def _values(record: Record, separator: str) -> list[str]:
    """Return a record's cells as they were meant: with their leading spaces, and with each bare NA marked."""
    cells = _with_leading_spaces(record, separator)
    return [
        MissingMark(cell) if MissingMark.spells(cell) and record.source.count(f'"{cell}"') < cells.count(cell) else cell
        for cell in cells
    ]


def _with_leading_spaces(record: Record, separator: str) -> list[str]:
    """Put back the spaces that open an unquoted cell, less the one that pads a row typed as `a, b, c`."""
    if not record.source.startswith(" ") and f"{separator} " not in record.source:
        return record.cells
    spaced = _split(record.source, separator, skip_spaces=False)
    if len(spaced) != len(record.cells):
        return record.cells
    after_space = [whole != cell for cell, whole in zip(record.cells[1:], spaced[1:]) if whole]
    if len(after_space) > 1 and all(after_space):
        spaced[1:] = [whole.removeprefix(" ") for whole in spaced[1:]]
    return [whole if whole.lstrip(" ") == cell else cell for cell, whole in zip(record.cells, spaced)]
