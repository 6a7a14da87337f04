"""CSV and TSV. The header decides the separator, and whatever could be read two ways is refused."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

from ctxq_resources.errors import InputError

DELIMITERS = ",;\t"
TITLE_ROWS = 50


def column_name(name: str) -> str:
    return "_".join(name.lower().split())


def _header(path: Path, top: dict[int, str], column: str) -> tuple[str, list[str]]:
    """The separator and the names."""
    first = next(iter(top))
    for number, line in top.items():
        for delimiter in sorted(DELIMITERS, key=line.count, reverse=True):
            names = [column_name(name) for name in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
            if column not in names:
                continue
            if number != first:
                raise InputError(f"{path}, row {first}: the header is on row {number}. Delete the title above it")
            if repeated := [name for name in names if name and names.count(name) > 1]:
                raise InputError(f"{path}, row {first}: the column `{repeated[0]}` appears twice")
            return delimiter if names[1:] else "\x00", names  # with one column, a comma is just text
    raise InputError(f"{path}, row {first}: the header has no `{column}` column. It reads: {top[first][:80]}")


def delimited_rows(path: Path, text: str, column: str) -> Iterator[tuple[str, dict[str, str]]]:
    csv.field_size_limit(len(text) + 2**17)
    lines = text.split("\n")
    top = {number: line for number, line in enumerate(lines[:TITLE_ROWS], 1) if line.strip(f'{DELIMITERS} "')}
    if not top:
        return
    (delimiter, names), first = _header(path, top, column), next(iter(top))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows: list[tuple[list[str], str]] = []
    try:
        rows.extend((cells, lines[reader.line_num - 1]) for cells in reader)
    except csv.Error:
        raise InputError(
            f'{path}, row {len(rows) + 1}: a double quote is unclosed or stray. Quote the whole cell, and write " as ""'
        ) from None
    fewest = min((len(cells) for cells, _ in rows[first:] if any(cells)), default=0)
    for number, (cells, line) in enumerate(rows[first:], first + 1):
        # A nameless first column is an index, and is dropped.
        unnamed = [cell for name, cell in zip(names, cells) if names[0] and not name] + cells[len(names) :]
        # Where other rows leave the last columns off, a sentence's own comma could spill into one.
        spilt = [cell for cell in cells[fewest:] if f"{delimiter} {cell}" in line and f"{delimiter} " not in top[first]]
        if any(cell.strip() for cell in unnamed + spilt):
            raise InputError(
                f"{path}, row {number}: more cells than the {'other rows have' if spilt else 'header has names'}. "
                f"Put text that holds {delimiter!r} in double quotes"
            )
        if [column_name(cell) for cell in cells] == names:
            raise InputError(f"{path}, row {number}: the header appears again. Delete it")
        yield f"{path}, row {number}", {name: cell for name, cell in zip(names, cells + [""] * len(names)) if name}
