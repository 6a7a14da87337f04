"""The results in plain sentences, computed from the tables."""

from collections.abc import Iterator
from itertools import product

from ctxq_assets.report.escaping import printable
from ctxq_assets.report.findings.answers import about_the_answers, warnings_about_the_answers
from ctxq_assets.report.findings.contrasts import about_new_queries, about_the_contrasts
from ctxq_assets.report.findings.maps import about_the_direct_path, about_the_three_maps
from ctxq_assets.report.findings.models import about_a_model
from ctxq_assets.report.findings.skills import about_the_skills
from ctxq_assets.report.findings.targets import about_the_shares, about_the_shifts
from ctxq_assets.report.findings.traits import about_the_traits
from ctxq_assets.report.reading import Tables
from ctxq_assets.study.compare import model_of

TOPICS = (
    about_the_traits,
    about_the_shares,
    about_the_shifts,
    about_the_skills,
    about_the_contrasts,
    about_new_queries,
    about_the_direct_path,
    about_the_three_maps,
    about_the_answers,
)


def findings(tables: Tables) -> dict[str, list[str]]:
    """Returns sentences under headings."""
    sections, own = {}, tables.own_model
    if out_of_date := tables.setting("out of date"):
        sections["Out of date"] = [out_of_date]
    sections["Read this first"] = [*_warnings_about_the_grid(own), *warnings_about_the_answers(tables)]
    for genre in own.genres:
        sections[_heading(own, genre)] = [sentence for topic in TOPICS for sentence in topic(own, genre)]
    for model, genre in product(tables.models, tables.genres):
        sections[f"Model {model} against the first, on {genre}"] = list(about_a_model(tables, model, genre))
    sections["What is left out, pinned or in doubt"] = list(_caveats(tables))
    return {heading: list(map(printable, sentences)) for heading, sentences in sections.items() if sentences}


def _heading(tables: Tables, genre: str) -> str:
    regimes = {row.regime for row in tables.rows("SELECT regime FROM skill WHERE headline AND genre = ?", genre)}
    heading = f"Genre {genre}"
    if "transfer" in regimes:
        heading += ", a transfer test"
    if "unseen_query" in regimes:
        heading += ", on new queries only"
    if regimes and tables.headline_layer:
        heading += f", at layer {tables.headline_layer}"
    return heading


def _warnings_about_the_grid(tables: Tables) -> Iterator[str]:
    sql = "SELECT warning, list(DISTINCT genre ORDER BY genre) AS genres FROM warnings GROUP BY ALL ORDER BY min(rowid)"
    for row in tables.rows(sql):
        everywhere = len(row.genres) == len(tables.genres)
        yield row.warning if everywhere else f"In {', '.join(row.genres)}: {row.warning}"


def _caveats(tables: Tables) -> Iterator[str]:
    first_absent = """FROM partitions WHERE status != 'current'
                      QUALIFY row_number() OVER (PARTITION BY "partition" ORDER BY status != 'failed', rowid) = 1
                      ORDER BY status != 'failed', rowid"""
    for row in tables.rows(first_absent):
        yield f"{row.partition or 'The study'} is left out from `{row.asset}` on, which is {row.status}: {row.reason}."
    for row in tables.rows("SELECT DISTINCT round, pinned_by FROM partitions WHERE pinned_by NOT NULL ORDER BY ALL"):
        through = "" if row.round == row.pinned_by else f" through {row.pinned_by}"
        yield (
            f"Round {row.round} is pinned{through}: its fits and contrasts use the frozen revisions of its ancestors, "
            "which may differ from those rounds as they are shown here."
        )
    for row in tables.rows("FROM gates WHERE status = 'warned'"):
        yield f"The {row.gate} gate warned on {row.asset}/{row.partition}: {row.detail}."
    yield from _notes(tables)


def _notes(tables: Tables) -> Iterator[str]:
    """Yields each note once. A compared model's is marked as such, unless it is the first model's too."""
    rows = tables.rows(
        "SELECT round, note FROM notes UNION ALL SELECT round, warning FROM warnings WHERE round LIKE '%.%'"
    )
    notes = dict.fromkeys((model_of(row.round or ""), row.note) for row in rows)
    said = {tables.setting("out of date"), *(row.warning for row in tables.own_model.rows("FROM warnings"))}
    for model, note in sorted(notes, key=lambda pair: pair[0]):
        if note not in said and not (model and ("", note) in notes):
            yield f"Model {model}: {note}" if model else note
