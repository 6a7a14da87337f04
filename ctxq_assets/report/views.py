"""Keep skill.duckdb and the report in step with the store. Each is rebuilt whole, and only when it is behind."""

import json
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ctxq_assets.pipeline.pins import store_pins
from ctxq_assets.pipeline.plan import Plan
from ctxq_assets.pipeline.project import Project
from ctxq_resources.store.backends import write_atomically
from ctxq_resources.store.database import replace_database, twin
from ctxq_resources.store.hashing import digest

VERSION = 1  # raise it when the tables or the report change


def stamp(plan: Plan) -> str:
    states = ((str(node), plan.state(node)) for node in plan.nodes)
    shown = [
        (name, state.manifest.revision if state.manifest else state.status + state.reason) for name, state in states
    ]
    return digest(VERSION, version("ctxq"), shown, sorted(plan.pins), plan.project.study.model_dump())


def last_built(project: Project) -> dict[str, Any]:
    """The stamps of the tables and of the report, and the findings."""
    with suppress(OSError, ValueError):
        return json.loads((project.home / "views.json").read_bytes())
    return {}


def behind(plan: Plan) -> list[str]:
    """The view assets that need rebuilding."""
    project, built, now = plan.project, last_built(plan.project), stamp(plan)
    needed = {"skill_tables": [project.database, twin(project.database)], "figures": [project.report]}
    return [view for view, files in needed.items() if built.get(view) != now or not all(map(Path.exists, files))]


def _note(project: Project, **built: Any) -> None:
    write_atomically(project.home / "views.json", json.dumps(last_built(project) | built).encode())


def has_failed(plan: Plan) -> bool:
    """Whether building the views, for the store as it is now, was tried and did not finish."""
    return last_built(plan.project).get("unfinished") == stamp(plan)


def rebuild_tables(plan: Plan) -> None:
    """The caller holds the lock."""
    from ctxq_assets.report.schema import SCHEMA
    from ctxq_assets.report.tables import batches

    if "skill_tables" in behind(plan):
        _note(plan.project, skill_tables=None, unfinished=stamp(plan))
        replace_database(plan.project.database, SCHEMA, batches(plan))
        _note(plan.project, skill_tables=stamp(plan), unfinished=None)


def refresh_tables(project: Project) -> Plan:
    """Also records what this study now shows, for readers of the home and for `ctxq gc`."""
    with project.lock():
        plan = Plan(project)
        project.remember()
        store_pins(project, plan.pins)
        shown = [manifest.revision for node in plan.nodes if (manifest := plan.state(node).manifest)]
        project.store.put_record(f"studies/{project.path.stem}", shown)
        rebuild_tables(plan)
        return plan


def refresh_report(project: Project) -> Plan:
    from ctxq_assets.report.page import write_report

    with project.lock():
        plan = refresh_tables(project)
        if "figures" in behind(plan):
            _note(project, figures=None, unfinished=stamp(plan))
            findings = write_report(project.database, project.report)
            _note(project, figures=stamp(plan), findings=findings, unfinished=None)
        return plan
