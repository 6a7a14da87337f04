"""Sentences on what is amiss with the grid, and on what is left out, pinned or in doubt."""

from collections.abc import Iterator

from ctxq_assets.report.reading import Tables
from ctxq_assets.study.compare import model_of

# The first asset of each partition that is not current. Failures come first.
FIRST_ABSENT = """FROM partitions WHERE status != 'current'
                  QUALIFY row_number() OVER (PARTITION BY "partition" ORDER BY status != 'failed', rowid) = 1
                  ORDER BY status != 'failed', rowid"""


def warnings_about_the_grid(tables: Tables) -> Iterator[str]:
    sql = "SELECT warning, list(DISTINCT genre ORDER BY genre) AS genres FROM warnings GROUP BY ALL ORDER BY min(rowid)"
    for row in tables.rows(sql):
        everywhere = len(row.genres) == len(tables.genres)
        yield row.warning if everywhere else f"In {', '.join(row.genres)}: {row.warning}"


def caveats(tables: Tables) -> Iterator[str]:
    for row in tables.rows(FIRST_ABSENT):
        yield f"{row.partition or 'The study'} is left out from `{row.asset}` on, which is {row.status}: {row.reason}."
    for row in tables.rows("SELECT DISTINCT round, pinned_by FROM partitions WHERE pinned_by NOT NULL ORDER BY ALL"):
        through = "" if row.round == row.pinned_by else f" through {row.pinned_by}"
        yield (
            f"Round {row.round} is pinned{through}: its fits and contrasts use the frozen revisions of its ancestors, "
            "which may differ from those rounds as they are shown here."
        )
    for row in tables.rows("FROM gates WHERE status = 'warned'"):
        yield f"The {row.gate} gate warned on {row.asset}/{row.partition}: {row.detail}."
    yield from notes(tables)


def notes(tables: Tables) -> Iterator[str]:
    """Yields each note once. A compared model's is marked as such, unless it is the first model's too."""
    rows = tables.rows(
        "SELECT round, note FROM notes UNION ALL SELECT round, warning FROM warnings WHERE round LIKE '%.%'"
    )
    distinct = dict.fromkeys((model_of(row.round or ""), row.note) for row in rows)
    said = {tables.setting("out of date"), *(row.warning for row in tables.own_model.rows("FROM warnings"))}
    for model, note in sorted(distinct, key=lambda pair: pair[0]):
        if note not in said and not (model and ("", note) in distinct):
            yield f"Model {model}: {note}" if model else note
