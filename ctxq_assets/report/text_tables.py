"""The report's tables as text, which the page, the terminal and LaTeX each lay out in their own way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ctxq_assets.report import labels
from ctxq_assets.report.escaping import latex, printable
from ctxq_assets.report.findings.contrasts import headline_contrasts, meaning, reason_in_words, what_it_needs
from ctxq_assets.report.reading import Tables

NUMBER_COLUMNS = {"Gap", "Skill", "95% interval", "p", "Cells", "Layer", "Context", "Query", "Interaction", "Attention"}


@dataclass(frozen=True)
class TextTable:
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]

    def only(self, *columns: str) -> TextTable:
        places = [self.columns.index(column) for column in columns]
        return TextTable(columns, [[row[place] for place in places] for row in self.rows])

    def without(self, column: str) -> TextTable:
        return self.only(*(other for other in self.columns if other != column))

    def holds_numbers(self, column: str) -> bool:
        return column in NUMBER_COLUMNS

    def as_lines(self) -> list[str]:
        """Returns the header and the rows, with their columns aligned."""
        rows = [[printable(cell) for cell in row] for row in (self.columns, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*rows)]
        return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows]

    def as_latex(self, comment: str) -> str:
        """Returns a `tabular` that needs no package."""

        def cell(column: str, text: str) -> str:
            return latex(text).replace("-", "$-$") if self.holds_numbers(column) else latex(text)

        header, *rows = (" & ".join(map(cell, self.columns, row)) + r" \\" for row in (self.columns, *self.rows))
        alignment = "".join("r" if self.holds_numbers(column) else "l" for column in self.columns)
        head = [f"% {latex(comment)}", rf"\begin{{tabular}}{{{alignment}}}", r"\hline", header, r"\hline"]
        return "\n".join([*head, *rows, r"\hline", r"\end{tabular}", ""])


def contrasts_table(tables: Tables, genres: Sequence[str]) -> TextTable:
    """Returns the main table: each contrast at the headline layer, the primary one first."""
    rows = [
        [
            genre,
            tables.round_name(row.round),
            labels.contrast_words(row.name)[0],
            _number(row.value, "+.3f"),
            interval_text(row.low, row.high, "+.3f"),
            row.verdict,
            " ".join(_reading(row)),
        ]
        for genre in genres
        for row in headline_contrasts(tables, genre)
    ]
    return TextTable(["Genre", "Round", "Contrast", "Gap", "95% interval", "Verdict", "Reading"], rows)


def other_intervals_table(tables: Tables) -> TextTable:
    """Returns each contrast under the original study's interval, and for known contexts on new queries."""
    sql = """SELECT c.*, q.value AS known, q.low AS known_low, q.high AS known_high, q.verdict AS known_verdict
             FROM contrasts c LEFT JOIN unseen_query_contrasts q USING (round, genre, name, layer)
             WHERE c.headline AND genre = ? ORDER BY c.rowid"""
    rows = [
        [
            genre,
            tables.round_name(row.round),
            row.name,
            row.formula,
            f"{interval_text(row.registered_low, row.registered_high, '+.3f')} {row.registered_verdict or ''}",
            f"{interval_text(row.known_low, row.known_high, '+.3f')} {row.known_verdict or ''}",
        ]
        for genre in tables.genres
        for row in tables.rows(sql, genre)
    ]
    return TextTable(["Genre", "Round", "Name", "Formula", "Over families alone", "Known contexts, new queries"], rows)


def skills_table(tables: Tables) -> TextTable:
    """Returns each arm's skill at the headline layer."""
    rows = [
        [
            genre,
            tables.round_name(row.round),
            labels.ARMS.get(row.arm, row.arm),
            _number(row.skill, ".3f"),
            interval_text(row.low, row.high, ".3f"),
            _number(row.p_value, ".3g"),
        ]
        for genre in tables.genres
        for row in tables.rows("FROM skill WHERE headline AND genre = ? ORDER BY rowid", genre)
    ]
    return TextTable(["Genre", "Round", "Arm", "Skill", "95% interval", "p"], rows)


def _reading(row: Any) -> Iterator[str]:
    """Yields sentences on what a contrast means, or on why it has no verdict and what would give it one."""
    if row.reason:
        yield f"There is no verdict, since {reason_in_words(row.reason)}."
        return
    if row.verdict in ("positive", "negative"):
        yield f"{meaning(row).capitalize()}."
    if row.deciding_family:
        yield f"Without the family `{row.deciding_family}`, the gap is {row.value_without:+.3f}."
    if row.limited_by:
        yield what_it_needs(row)


def _number(value: float | None, style: str) -> str:
    return "" if value is None else format(value, style)


def interval_text(low: float | None, high: float | None, style: str) -> str:
    return "" if low is None or high is None else f"{low:{style}} to {high:{style}}"
