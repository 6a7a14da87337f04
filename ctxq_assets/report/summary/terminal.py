"""Lay the summary out for a terminal, on one screen."""

import textwrap
from collections.abc import Sequence

from ctxq_assets.report.escaping import printable
from ctxq_assets.report.summary import Summary
from ctxq_assets.report.text_tables import TextTable

WIDTH = 80
MOST_LINES = 21  # with the blank lines around them and the paths of the results, they make 25
FEWEST_CONTRASTS = 2


def terminal_lines(summary: Summary) -> list[str]:
    """Returns the lines. Room goes to failures and the main answers, then to doubts, and then to the rest."""
    head = _wrapped(_heading(summary), 2) + _items("FAILED: ", summary.failures, 4)
    main = [line for answer in summary.answers for line in _wrapped(answer.brief, 7)]
    room = MOST_LINES - len(head) - len(main) - 1
    for_genres = 2 + len(summary.genres.rows) if summary.genres else 0
    doubts = _items("In doubt: ", summary.doubts, min(5, max(2, room - for_genres)))
    room -= len(doubts)
    table = _table(summary.genres.without("95% interval"), room) if summary.genres else []
    further = _items("", [answer.brief for answer in summary.further_answers], min(5, room - len(table)))
    if not summary.genres and room - len(further) >= 3 + FEWEST_CONTRASTS:
        table = _table(summary.contrasts.only("Contrast", "Round", "Gap", "Verdict"), room - len(further))
    return [*head, "", *main, *further, *doubts, *table]


def _heading(summary: Summary) -> str:
    heading = f"Findings of {summary.study}, on {summary.model}"
    if not (size := summary.size):
        return f"{heading}: no results are current yet."
    return (
        f"{heading} at layer {summary.layer}: {size.contexts:,} contexts in {size.families:,} families x "
        f"{size.queries:,} queries ({size.genre}). Ranges are 95% intervals."
    )


def _wrapped(text: str, most: int) -> list[str]:
    layout = textwrap.TextWrapper(WIDTH, subsequent_indent="  ", break_on_hyphens=False, max_lines=most)
    return layout.wrap(printable(text))


def _items(label: str, sentences: Sequence[str], room: int) -> list[str]:
    """Returns as many of the sentences as fit in so many lines, and says how many do not."""
    items = [_wrapped(label + sentence, 3) for sentence in sentences]
    for shown in range(len(items), -1, -1):
        lines = [line for item in items[:shown] for line in item]
        if shown < len(items):
            lines.append(f"{label}{len(items) - shown} more in the report." if label else "More is in the report.")
        if len(lines) <= room:
            return lines
    return []


def _table(table: TextTable, room: int) -> list[str]:
    """Returns a blank line, the header and as many rows as fit, and says how many do not."""
    if not table.rows or room < 3:
        return []
    if len(table.rows) <= room - 2:
        return ["", *table.as_lines()]
    shown = TextTable(table.columns, table.rows[: room - 3])
    return ["", *shown.as_lines(), f"{len(table.rows) - len(shown.rows)} more in the report."]
