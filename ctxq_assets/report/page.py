"""Write the report: one HTML page that needs no network, and each figure as files."""

import json
from pathlib import Path
from typing import Any

import vl_convert
from jinja2 import Environment, PackageLoader

from ctxq_assets.report.figures import FIGURES, draw
from ctxq_assets.report.findings import findings
from ctxq_assets.report.reading import Tables
from ctxq_resources.progress import Tracker
from ctxq_resources.store.backends import write_atomically

SAMPLES = """
    SELECT a.*, family, system, messages FROM completions a JOIN contexts c USING (context_id)
    WHERE NOT empty AND c.round = if(a.round IN (SELECT round FROM contexts), a.round, 'parent')
    QUALIFY row_number() OVER (PARTITION BY a.round, genre, family ORDER BY hash(context_id, query_id)) = 1
    ORDER BY a.round != 'parent', genre, family LIMIT 60"""


def write_report(database: Path, page: Path) -> dict[str, list[str]]:
    """Returns the findings."""
    folder, tracker, specs = page.parent / "figures", Tracker("Drawing figures", len(FIGURES)), {}
    with Tables(database) as tables:
        for name in FIGURES:
            if chart := draw(name, tables):
                rows, chart.datasets = chart.datasets, {}  # plain already, and slow for Altair to walk
                specs[name] = chart.to_dict(validate=False) | {"datasets": rows}
                _save(specs[name], folder, name)
            tracker.advance()
        found = findings(tables)
        listed = {
            "samples": tables(SAMPLES),
            "contrasts": tables("FROM contrasts WHERE headline"),
            "gates": tables("FROM gates ORDER BY status != 'failed', status != 'warned', rowid"),
            "settings": tables("FROM settings"),
            "partitions": tables("FROM partitions"),
            "pinned": tables(
                "SELECT DISTINCT input_asset, input_partition, input_revision FROM lineage WHERE pinned ORDER BY ALL"
            ),
        }
        shown = {
            name: frame.astype(object).where(frame.notna(), None).to_dict("records") for name, frame in listed.items()
        }
        model = tables.setting("model")
    for file in folder.glob("*"):
        if file.name.partition(".")[0] in FIGURES.keys() - specs.keys():
            file.unlink()
    templates = Environment(loader=PackageLoader("ctxq_assets.report", "."), autoescape=True)
    templates.filters["from_json"] = json.loads
    library = (
        vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;").replace("</script", "<\\/script") if specs else ""
    )
    html = templates.get_template("page.html").render(
        model=model, findings=found, figures=FIGURES, specs=specs, library=library, **shown
    )
    write_atomically(page, html.encode())
    return found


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
