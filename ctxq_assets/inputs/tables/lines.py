"""Plain text with one value a line. A table or JSON under such a name is refused rather than misread."""

import re
from collections.abc import Iterator
from pathlib import Path

from ctxq_assets.inputs.problems import RowError
from ctxq_assets.inputs.tables.row import Row, column_name

HEADER_WORDS = {"query", "queries", "question", "questions", "prompt", "prompts", "instruction", "text"}
HEADER_WORDS |= {"system", "system_prompt", "system_prompts", "persona", "personas", "context", "contexts"}
JSON_OPENING = re.compile(r'\{"|\[\s*["{]|[\[{]$')
CAUSE = (
    "this looks like a header, a table or JSON, not a plain line. "
    "Name the file for its format (.csv, .tsv, .jsonl), or mend the line"
)


def line_rows(path: Path, text: str, column: str) -> Iterator[Row]:
    lines = [(f"{path}, row {number}", line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    for where, line in lines[:1]:
        first_cells = {column_name(cell) for cell in re.split("[,;\t]", line)[:2]}
        tabbed = all("\t" in other for _, other in lines)
        if first_cells & {column, *HEADER_WORDS} or JSON_OPENING.match(line) or tabbed:
            raise RowError(where, CAUSE)
    for where, line in lines:
        if _quoted_by_a_spreadsheet(line):
            raise RowError(where, CAUSE)
        yield Row(where, {column: line})


def _quoted_by_a_spreadsheet(line: str) -> bool:
    """Return whether a line opens a cell of several lines, or is in quotes for holding a comma or a quote."""
    if not line.startswith('"'):
        return False
    return line.count('"') % 2 == 1 or (line.endswith('"') and ("," in line or '""' in line))
