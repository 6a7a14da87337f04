"""What an asset's page says of a materialization."""

import base64
import re
from collections.abc import Mapping
from typing import Any

import dagster as dg

from ctxq_assets.assets.views import REPORT, View
from ctxq_assets.assets.views.view import ViewNotes
from ctxq_assets.lineage.build import Built
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.plan import Plan
from ctxq_assets.lineage.setups import Setup
from ctxq_assets.lineage.states import LastResults, State

STATE, REVISION = "state", "revision"  # metadata keys that the sensor reads back
WORK, SHARED = "work", "shared a job with"
SHOWN_FIGURES = ("headline", "contrasts", "layers")
MARKDOWN = re.compile(r"[!-/:-@\[-`{-~]")  # any ASCII punctuation may be escaped, and some must be


def partition_page(built: Built, setup: Setup) -> dict[str, Any]:
    manifest = built.manifest
    inputs = {
        name: f"{revision} (pinned)" if name in setup.frozen else revision
        for name, revision in manifest.recipe.inputs.items()
    }
    page = {
        WORK: _work(built.reused),
        REVISION: manifest.revision,
        "inputs": dg.MetadataValue.json(inputs),
        SHARED: ", ".join(built.shared_with) or "nothing",
    }
    return page | {key: value for key, value in manifest.info.items() if isinstance(value, int | str)}


def view_page(view: View, results: LastResults, rebuilt: bool) -> dict[str, Any]:
    home, out_of_date = results.project.home, results.snapshot.out_of_date
    page: dict[str, Any] = {
        WORK: _work(not rebuilt),
        "path": dg.MetadataValue.path(view.files(home)[0]),
        "inputs": dg.MetadataValue.json(results.snapshot.revisions),
    }
    if out_of_date:
        page["out of date"] = out_of_date
    if view is not REPORT:
        return page
    sections = [
        f"**{_as_text(heading)}**\n\n" + "\n".join(f"- {_as_text(sentence)}" for sentence in sentences)
        for heading, sentences in ViewNotes.read(home).findings.items()
    ]
    page["findings"] = dg.MetadataValue.md("\n\n".join(sections))
    for name in SHOWN_FIGURES:
        if (file := home.report.parent / "figures" / f"{name}.png").exists():
            picture = base64.b64encode(file.read_bytes()).decode()
            page[name] = dg.MetadataValue.md(f"![{name}](data:image/png;base64,{picture})")
    return page


def whole_study_page(plan: Plan) -> dict[str, Any]:
    return {"partitions that it left behind": len(plan.behind)}


def state_in_words(state: State) -> str:
    return f"{state.status}: {state.reason}"


def study_page(behind: Mapping[Node, State]) -> dict[str, Any]:
    """Says in a line what is not current, and in a table why. The page of `study_file` shows it."""
    rows = [f"| {_as_text(str(node))} | {state.status} | {_as_text(state.reason)} |" for node, state in behind.items()]
    table = "\n".join(["| partition | state | why |", "|---|---|---|", *rows]) if rows else "None."
    summary = "current"
    if first := next(iter(behind), None):
        summary = f"{len(behind)} partitions are not current. The first, {first}, is {state_in_words(behind[first])}"
    return {STATE: summary, "partitions that are not current": dg.MetadataValue.md(table)}


def _work(reused: bool) -> str:
    return "reused" if reused else "built"


def _as_text(text: str) -> str:
    """Escapes Markdown, since names and reasons hold the user's words."""
    return MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))
