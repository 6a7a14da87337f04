"""Run a build inside a Dagster step, and show its revision, lineage and gates there."""

import base64
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import dagster as dg

from ctxq_assets.pipeline.build import build
from ctxq_assets.pipeline.plan import Plan
from ctxq_assets.pipeline.project import Project
from ctxq_assets.pipeline.step import RunOptions
from ctxq_assets.pipeline.wiring import Node
from ctxq_assets.report.views import last_built, refresh_report, refresh_tables, stamp
from ctxq_resources.compute.resource import ComputeResource
from ctxq_resources.errors import CtxqError, InputError
from ctxq_resources.gates import Gate, GateFailed
from ctxq_resources.progress import listening

SCOPE_TAG, SCHEDULED_TAG, CLI_TAG = "ctxq/scope", "ctxq/scheduled", "ctxq/cli"
BACKFILL_TAG = "dagster/backfill"
SHOWN_FIGURES = ("headline", "contrasts", "layers")
LOG_SECONDS = 20


def materialize_partition(
    context: dg.AssetExecutionContext, project: Project, node: Node, compute: ComputeResource
) -> Iterator[dg.MaterializeResult | dg.AssetCheckResult]:
    tags = context.run.tags
    options = _options(context, node, compute)
    try:
        with listening(lambda update: context.log.info(str(update)), LOG_SECONDS):
            manifest = build(project, node, options)
    except Exception as error:
        yield from _checks(context, error.gates if isinstance(error, GateFailed) else [])
        if CLI_TAG not in tags and not isinstance(error, InputError):
            _refresh_quietly(context, project)
        if isinstance(error, CtxqError):
            raise dg.Failure(str(error), allow_retries=False) from error
        raise
    plan = Plan(project)
    pinned = plan.views[node.round].pinned
    read = {name: f"{revision}{' (pinned)' * (name in pinned)}" for name, revision in manifest.recipe.inputs.items()}
    facts = {key: value for key, value in manifest.info.items() if isinstance(value, int | str)}
    yield dg.MaterializeResult(
        asset_key=node.asset,
        data_version=dg.DataVersion(manifest.revision),
        metadata={"revision": manifest.revision, "inputs": dg.MetadataValue.json(read), **facts},
        check_results=list(_checks(context, manifest.gates)),
    )
    # After a failure elsewhere, a backfill never reaches the views.
    statuses = {plan.state(other).status for other in plan.nodes}
    if CLI_TAG not in tags and "failed" in statuses and not statuses & {"missing", "stale"}:
        _refresh_quietly(context, project)


def _options(context: dg.AssetExecutionContext, node: Node, compute: ComputeResource) -> RunOptions:
    """A schedule retries nothing, and a user's backfill nothing that failed since it began."""
    tags = context.run.tags
    backfill = context.instance.get_backfill(tags[BACKFILL_TAG]) if BACKFILL_TAG in tags else None
    scope: frozenset[Node] | None = None
    if SCOPE_TAG in tags:
        scope = frozenset(map(Node.named, json.loads(tags[SCOPE_TAG])))
    elif not backfill:
        scope = frozenset(replace(node, asset=key.path[0]) for key in context.run.asset_selection or [])
    return RunOptions(
        compute, scope, 0 if SCHEDULED_TAG in tags else backfill.backfill_timestamp if backfill else math.inf
    )


def _checks(context: dg.AssetExecutionContext, gates: Sequence[Gate]) -> Iterator[dg.AssetCheckResult]:
    """A selection without checks hides their results. The gates have run all the same."""
    selected = {key.name for key in context.selected_asset_check_keys}
    for gate in gates:
        if gate.name in selected:
            yield dg.AssetCheckResult(
                check_name=gate.name,
                passed=gate.status in ("passed", "skipped"),
                severity=dg.AssetCheckSeverity.WARN if gate.status == "warned" else dg.AssetCheckSeverity.ERROR,
                description=gate.detail,
                metadata={
                    "status": gate.status,
                    **({"lowest cosine": min(gate.scores)} if gate.scores else {}),
                },
            )


def _refresh_quietly(context: dg.AssetExecutionContext, project: Project) -> None:
    try:
        refresh_report(project)
    except CtxqError as error:
        context.log.error(f"the tables and report could not be rebuilt: {error}")


def materialize_tables(project: Project) -> dg.MaterializeResult:
    plan = refresh_tables(project)
    read = {str(node): manifest.revision for node in plan.nodes if (manifest := plan.state(node).manifest)}
    metadata = {"path": dg.MetadataValue.path(project.database), "inputs": dg.MetadataValue.json(read)}
    return dg.MaterializeResult(data_version=dg.DataVersion(stamp(plan)), metadata=metadata)


def materialize_report(project: Project) -> dg.MaterializeResult:
    plan = refresh_report(project)
    metadata: dict[str, Any] = {"path": dg.MetadataValue.path(project.report)}
    metadata["findings"] = dg.MetadataValue.json(last_built(project)["findings"])
    for name in SHOWN_FIGURES:
        if (file := project.report.parent / "figures" / f"{name}.png").exists():
            metadata[name] = dg.MetadataValue.md(
                f"![{name}](data:image/png;base64,{base64.b64encode(file.read_bytes()).decode()})"
            )
    return dg.MaterializeResult(data_version=dg.DataVersion(stamp(plan)), metadata=metadata)
