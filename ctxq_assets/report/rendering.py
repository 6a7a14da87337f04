"""Fill the page's templates, in which all text is escaped."""

import re
from functools import cache
from importlib.resources import files
from typing import Any

import vl_convert
from jinja2 import Environment, PackageLoader
from markupsafe import Markup, escape

from ctxq_assets.report.figures.drawing import FOR_DRAWING_ONLY, SELECTORS, Drawing

PACKAGE, FOLDER = "ctxq_assets.report", "templates"


def render_page(**contents: Any) -> str:
    return _environment().get_template("page.html").render(**contents)


@cache
def vega_library() -> str:
    """Returns Vega and Vega-Lite as one script."""
    return vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;").replace("</script", "<\\/script")


def for_the_page(drawing: Drawing) -> dict[str, Any]:
    """Returns what the page's script needs to draw any choice of a figure. Its rows go by column, which is smaller."""
    spec = drawing.spec()
    rows = spec.pop("datasets")["rows"]
    return {
        "spec": spec,
        "choices": drawing.choices,
        "chosenBy": {name: SELECTORS[name] for name in drawing.selectors},
        "columns": {name: _packed([row[name] for row in rows]) for name in rows[0]},
        "saved": [name for name in rows[0] if name not in FOR_DRAWING_ONLY],
    }


def _packed(values: list[Any]) -> dict[str, list[Any]]:
    """Returns a column as its distinct values, and each row's place among them."""
    places: dict[Any, int] = {}
    codes = [places.setdefault(value, len(places)) for value in values]
    return {"values": list(places), "codes": codes}


@cache
def _environment() -> Environment:
    environment = Environment(loader=PackageLoader(PACKAGE, FOLDER), autoescape=True)
    environment.policies["json.dumps_kwargs"] = {"default": vars, "separators": (",", ":")}
    environment.filters["with_code"] = _with_code
    environment.globals["source"] = _source
    return environment


def _with_code(sentence: str) -> Markup:
    """Sets the names that a sentence has in backticks as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(sentence))))


def _source(name: str) -> Markup:
    """Returns one of the page's own scripts or styles."""
    return Markup((files(PACKAGE) / FOLDER / name).read_text(encoding="utf-8"))
