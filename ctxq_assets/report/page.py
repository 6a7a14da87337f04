"""Write the report: one HTML page that needs no network, and beside it each figure and the main tables as files."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from ctxq_assets.report.explorer import explorer
from ctxq_assets.report.figure_files import save_figures
from ctxq_assets.report.figures import FIGURES, draw
from ctxq_assets.report.figures.drawing import Drawing
from ctxq_assets.report.findings import findings
from ctxq_assets.report.models import compared_models
from ctxq_assets.report.pictures import cause_of
from ctxq_assets.report.reading import Tables
from ctxq_assets.report.rendering import for_the_page, render_page, vega_library
from ctxq_assets.report.summary import Summary, summarise
from ctxq_assets.report.text_tables import contrasts_table, other_intervals_table, skills_table
from ctxq_resources.store.backends import write_atomically

PROVENANCE = {
    "gates": "FROM gates ORDER BY status != 'failed', status != 'warned', rowid",
    "partitions": "FROM partitions",
    "pinned": "SELECT DISTINCT input_asset, input_partition, input_revision FROM lineage WHERE pinned ORDER BY ALL",
}


def write_report(database: Path, page: Path) -> Summary:
    """Writes the page and the files beside it, and returns the summary that the page leads with."""
    with Tables(database) as tables, ThreadPoolExecutor(1) as beside:
        drawings, failures = _drawings(tables)
        saving = beside.submit(save_figures, drawings, page.parent / "figures")
        summary, contents = summarise(tables), _contents(tables)
        latex = _latex_tables(tables.own_model, summary)
        figures = {name: for_the_page(drawing) for name, drawing in drawings.items()}
        library = vega_library() if drawings else ""
        failures |= saving.result()
    undrawn = [f"The figure `{name}` could not be drawn: {cause}." for name, cause in failures.items()]
    summary = replace(summary, failures=summary.failures + undrawn)
    for name, text in latex.items():
        write_atomically(page.with_name(f"{name}.tex"), text.encode())
    html = render_page(summary=summary, figures=FIGURES, drawn=figures, latex=latex, library=library, **contents)
    write_atomically(page, html.encode())
    return summary


def _drawings(tables: Tables) -> tuple[dict[str, Drawing], dict[str, str]]:
    """Returns the drawing of each figure that has results, and why any failed."""
    drawings, failures = {}, {}
    for name in FIGURES:
        try:
            if drawing := draw(name, tables):
                drawings[name] = drawing
        except Exception as error:  # one figure must not cost the findings or the other figures
            failures[name] = cause_of(error)
    return drawings, failures


def _contents(tables: Tables) -> dict[str, Any]:
    """Returns what the page shows besides its summary and its figures."""
    own = tables.own_model
    return {
        "findings": findings(tables),
        "contrasts": {genre: contrasts_table(own, [genre]) for genre in own.genres},
        "other_intervals": other_intervals_table(own),
        "skills": skills_table(own),
        "explorer": explorer(tables),
        "compared": compared_models(tables),
        "settings": tables.settings,
    } | {name: tables.rows(sql) for name, sql in PROVENANCE.items()}


def _latex_tables(tables: Tables, summary: Summary) -> dict[str, str]:
    where = f"{summary.study}: {summary.model}, layer {summary.layer}"
    contrasts = contrasts_table(tables, tables.genres)
    return {
        "contrasts": contrasts.without("Reading").as_latex(f"Differences in held-out skill. {where}"),
        "skill": skills_table(tables).as_latex(f"Held-out skill. {where}"),
    }
