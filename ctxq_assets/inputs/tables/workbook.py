"""Excel workbooks, read as their sheets look: a formula gives its value, and a merged cell fills its rows."""

import warnings
import zipfile
from collections.abc import Iterator, Sequence
from datetime import date, time, timedelta
from pathlib import Path
from typing import Any

from ctxq_assets.inputs.tables.header import Header, header_names
from ctxq_assets.inputs.tables.row import MissingMark, Row, Unreadable, is_blank
from ctxq_resources.errors import InputError

LARGEST_WORKBOOK = 2**25  # bytes of XML, all of which is held in memory
MOST_CELLS = 2_000_000
AS_TEXT = "Format the column as text, and type the value again"


def workbook_rows(path: Path, columns: Sequence[str], sheet_name: str | None) -> Iterator[Row]:
    computed, written = _load(path)
    name = _chosen_sheet(path, computed, columns, sheet_name)
    place = f"{path}, sheet `{name}`" if len(computed.worksheets) > 1 else str(path)
    header = None
    for number, cells in enumerate(_grid(place, computed[name], written[name]), 1):
        if all(is_blank(cell) for cell in cells):
            continue
        where = f"{place}, row {number}"
        if header is None:
            header = Header.checked(where, cells, columns, "Give that column a name, or clear it")
        else:
            yield header.row(where, cells)


def _load(path: Path) -> tuple[Any, Any]:
    """Return the workbook twice: with its formulas' values, and with the formulas themselves."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist() if entry.filename.endswith(".xml"))
        if size > LARGEST_WORKBOOK:
            raise InputError(f"{path} unpacks to more than the limit of {LARGEST_WORKBOOK >> 20} MB. Save it as CSV")
        with warnings.catch_warnings(action="ignore"):  # they concern styles and extensions
            return openpyxl.load_workbook(path, data_only=True), openpyxl.load_workbook(path)
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except Exception as error:  # zipfile, the XML parser and openpyxl share no base class for their failures
        raise InputError(f"cannot read {path} as a workbook: {error}. Save it as .xlsx, with no password") from None


def _chosen_sheet(path: Path, workbook: Any, columns: Sequence[str], name: str | None) -> str:
    """Return the named sheet, or else the only visible one that has a wanted column."""
    titles = [sheet.title for sheet in workbook.worksheets]
    if name is not None:
        if name not in titles:
            raise InputError(f"{path}: there is no sheet `{name}`, only {', '.join(titles)}")
        return name
    visible = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
    suitable = [sheet.title for sheet in visible if _mentions(sheet, columns)]
    if len(suitable) > 1:
        raise InputError(f"{path}: the sheets {', '.join(suitable)} could each be meant. Name one as `rows`")
    if not (suitable or visible):
        raise InputError(f"{path} has no visible sheet")
    return suitable[0] if suitable else visible[0].title


def _mentions(sheet: Any, columns: Sequence[str]) -> bool:
    """Return whether a wanted column is named near the top, even under a title, which is then refused by row."""
    top = sheet.iter_rows(max_row=min(sheet.max_row, 20), values_only=True)
    return any(set(columns) & set(header_names(cells)) for cells in top)


def _grid(place: str, computed: Any, written: Any) -> list[list[Any]]:
    if computed.max_row * computed.max_column > MOST_CELLS:
        raise InputError(
            f"{place} spans {computed.dimensions}, over the limit of {MOST_CELLS:,} cells. "
            "Delete its unused rows and columns, or save it as CSV"
        )
    grid = [[_value(cell, written.cell(cell.row, cell.column)) for cell in row] for row in computed.iter_rows()]
    for merged in computed.merged_cells.ranges:
        column = merged.min_col - 1
        for row in grid[merged.min_row : merged.max_row]:
            row[column] = grid[merged.min_row - 1][column]
    return grid


def _value(computed: Any, written: Any) -> Any:
    from openpyxl.utils.escape import unescape

    value = computed.value
    if value is None and written.data_type == "f" and computed.data_type != "str":
        cause = "is a formula that was never calculated. Open the workbook in a spreadsheet and save it"
        return Unreadable(cause, str(written.value))
    if isinstance(value, str) and MissingMark.spells(value):
        return MissingMark(value)
    if computed.data_type == "e":
        return Unreadable(f"holds the error {value}. {AS_TEXT}", value)
    if isinstance(value, date | time | timedelta):
        cause = f"holds a date or a time, which a spreadsheet makes of text such as 1/2. {AS_TEXT}"
        return Unreadable(cause, str(value))
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return unescape(value) if isinstance(value, str) else value
