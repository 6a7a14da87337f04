"""Every result in plain sentences, computed from the tables. The summary has the few that lead."""

from itertools import product

from ctxq_assets.report.escaping import printable
from ctxq_assets.report.findings.answers import about_the_answers, warnings_about_the_answers
from ctxq_assets.report.findings.caveats import caveats, warnings_about_the_grid
from ctxq_assets.report.findings.contrasts import about_new_queries, about_the_contrasts
from ctxq_assets.report.findings.maps import about_the_direct_path, about_the_three_maps
from ctxq_assets.report.findings.models import about_a_model
from ctxq_assets.report.findings.skills import about_the_skills
from ctxq_assets.report.findings.targets import about_the_shares, about_the_shifts
from ctxq_assets.report.findings.traits import about_the_traits
from ctxq_assets.report.reading import Tables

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
    sections["Read this first"] = [*warnings_about_the_grid(own), *warnings_about_the_answers(tables)]
    for genre in own.genres:
        sections[_heading(own, genre)] = [sentence for topic in TOPICS for sentence in topic(own, genre)]
    for model, genre in product(tables.models, tables.genres):
        sections[f"Model {model} against the first, on {genre}"] = list(about_a_model(tables, model, genre))
    sections["What is left out, pinned or in doubt"] = list(caveats(tables))
    return {heading: list(map(printable, sentences)) for heading, sentences in sections.items() if sentences}


def _heading(tables: Tables, genre: str) -> str:
    regimes = {row.regime for row in tables.rows("SELECT regime FROM skill WHERE headline AND genre = ?", genre)}
    heading = f"Genre {genre}"
    if "transfer" in regimes:
        heading += ", a transfer test"
    if "unseen_query" in regimes:
        heading += ", on new queries only"
    if regimes and tables.headline_layer() is not None:
        heading += f", at layer {tables.headline_layer()}"
    return heading
