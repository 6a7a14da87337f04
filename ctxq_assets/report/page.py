"""Write the report: one HTML page that needs no network, and each figure as files."""

import json
from pathlib import Path
from typing import Any

import vl_convert
from jinja2 import Environment, PackageLoader

from ctxq_assets.report.figures import FIGURES, draw
from ctxq_assets.report.findings import findings
from ctxq_assets.report.models import answers_by_cell, compared_models
from ctxq_assets.report.reading import Tables
from ctxq_resources.errors import StoreError
from ctxq_resources.progress import Tracker
from ctxq_resources.store.backends import write_atomically

SAMPLES = """
    SELECT a.*, family, system, messages FROM completions a
    JOIN (SELECT round, context_id, family, system, messages FROM contexts) c USING (context_id)
    WHERE NOT empty AND c.round = if(a.round IN (SELECT round FROM contexts), a.round, 'parent')
    QUALIFY row_number() OVER (PARTITION BY a.round, genre, family ORDER BY hash(context_id, query_id)) = 1
    ORDER BY a.round != 'parent', genre, family LIMIT 60"""
OF_THE_OWN_MODEL = {"samples": SAMPLES, "contrasts": "FROM contrasts WHERE headline"}
LISTS = {
    "gates": "FROM gates ORDER BY status != 'failed', status != 'warned', rowid",
    "settings": "FROM settings",
    "partitions": "FROM partitions",
    "pinned": "SELECT DISTINCT input_asset, input_partition, input_revision FROM lineage WHERE pinned ORDER BY ALL",
}


def write_report(database: Path, page: Path) -> dict[str, list[str]]:
    """Writes the page and its figures, and returns the findings."""
    with Tables(database) as tables:
        found = findings(tables)
        specs, undrawn = _draw_figures(tables, page.parent / "figures")
        shown = {name: tables.rows(sql) for name, sql in LISTS.items()}
        shown |= {name: tables.own_model.rows(sql) for name, sql in OF_THE_OWN_MODEL.items()}
        compared, answers = compared_models(tables), answers_by_cell(tables)
        model = tables.setting("model")
    if undrawn:
        found["Figures that could not be drawn"] = undrawn
    templates = Environment(loader=PackageLoader("ctxq_assets.report", "."), autoescape=True)
    templates.filters["from_json"] = json.loads
    library = (
        vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;").replace("</script", "<\\/script") if specs else ""
    )
    html = templates.get_template("page.html").render(
        model=model,
        findings=found,
        figures=FIGURES,
        specs=specs,
        library=library,
        compared=compared,
        answers=answers,
        **shown,
    )
    write_atomically(page, html.encode())
    return found


def _draw_figures(tables: Tables, folder: Path) -> tuple[dict[str, Any], list[str]]:
    """Returns each figure's Vega-Lite spec, and a sentence for each figure that failed."""
    tracker, specs, undrawn = Tracker("Drawing figures", len(FIGURES)), {}, []
    for name in FIGURES:
        try:
            if chart := draw(name, tables):
                rows, chart.datasets = chart.datasets, {}  # plain already, and slow for Altair to walk
                spec = chart.to_dict(validate=False) | {"datasets": rows}
                _save(spec, folder, name)
                specs[name] = spec
        except StoreError:  # the disk is at fault, not the figure
            raise
        except Exception as error:  # one figure must not cost the findings or the other figures
            cause = str(error).strip().partition("\n")[0]
            undrawn.append(f"`{name}` failed with {type(error).__name__}: {cause}")
        tracker.advance()
    for file in folder.glob("*"):
        if file.name.partition(".")[0] in FIGURES.keys() - specs.keys():
            file.unlink()
    return specs, undrawn


def _save(spec: dict[str, Any], folder: Path, name: str) -> None:
    text, files = (
        json.dumps(spec).encode(),
        [folder / f"{name}.{suffix}" for suffix in ("svg", "png", "pdf", "vl.json")],
    )
    if all(file.exists() for file in files) and files[-1].read_bytes() == text:
        return
    files[-1].unlink(missing_ok=True)
    svg = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
    for file, data in zip(
        files, (svg.encode(), vl_convert.svg_to_png(svg, scale=1.5), vl_convert.svg_to_pdf(svg), text)
    ):
        write_atomically(file, data)
