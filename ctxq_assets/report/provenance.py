"""The tables that say where results came from, and what is absent."""

from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from ctxq_assets.pipeline.plan import Plan
from ctxq_assets.pipeline.step import Step
from ctxq_assets.pipeline.wiring import Node
from ctxq_resources.store.hashing import digest


def provenance_tables(plan: Plan) -> Iterator[tuple[str, pd.DataFrame]]:
    tables: dict[str, list[dict[str, Any]]] = {
        "partitions": [],
        "gates": [],
        "gate_scores": [],
        "lineage": [],
    }
    for node in plan.nodes:
        state, view = plan.state(node), plan.views[node.round]
        where = {"asset": node.asset, "partition": node.partition}
        named = where | ({"round": node.round, "genre": node.genre} if node.genre else {"round": None, "genre": None})
        revision = state.manifest.revision if state.manifest else None
        found = {
            "status": state.status,
            "reason": state.reason,
            "revision": revision,
            "pinned_by": view.pinned_round,
        }
        tables["partitions"].append(named | found)
        for gate in (gate for gate in state.gates if gate.status != "skipped"):
            tables["gates"].append(named | {"gate": gate.name, "status": gate.status, "detail": gate.detail})
            tables["gate_scores"] += [named | {"gate": gate.name, "cosine": score} for score in gate.scores]
        for name, read in (state.manifest.recipe.inputs if state.manifest else {}).items():
            source = Node.named(name)
            edge = {"input_asset": source.asset, "input_partition": source.partition, "input_revision": read}
            tables["lineage"].append(where | edge | {"revision": revision, "pinned": name in view.pinned})
    yield from ((table, pd.DataFrame(rows)) for table, rows in tables.items())
    yield (
        "settings",
        pd.DataFrame([(key, str(value)) for key, value in _settings(plan)], columns=["key", "value_text"]),
    )


def _settings(plan: Plan) -> Iterator[tuple[str, object]]:
    study = plan.project.study
    current = {node: manifest for node in plan.nodes if (manifest := plan.state(node).manifest)}
    folder = Path(study.model.name)  # a report gets shared, and a path on this machine should not be
    yield "model", folder.name if folder.is_absolute() else study.model.name
    if prompts := next((node for node in current if node.asset == "prompts"), None):
        model = Step(plan, prompts).grid.model
        yield "model revision", model.commit or f"files hashed as {digest(model.hashes)}"
        yield from {
            "dtype": model.dtype,
            "generation engine": model.engine,
            "template date": model.date,
        }.items()
        layers, headline = study.layers(model.layers)
        yield from {"layers": ", ".join(map(str, layers)), "headline layer": headline}.items()
    readout = study.readout
    yield from {
        "rank": readout.rank,
        "permutations": readout.permutations,
        "bootstrap draws": readout.bootstrap,
    }.items()
    yield from {
        "seed": study.seed,
        "null seed": study.seed if readout.null_seed is None else readout.null_seed,
    }.items()
    for name, view in plan.views.items():
        round_, summary = view.round, view.round.summary
        parent = f"after {round_.parent.name}{' (pinned)' * bool(view.pinned)}; " if round_.parent else ""
        read = f"{summary.pool} of the {summary.span} span, skipping {summary.skip}"
        yield (
            f"round {name}",
            f"{parent}{read}; selection {round_.selection}; answers up to {round_.max_tokens} tokens",
        )
    for node, manifest in current.items():
        yield from ((f"source {name}", revision) for name, revision in manifest.info.get("sources", {}).items())
        if node.asset == "battery":
            yield "default context", manifest.info["default_context"] or "none"
    yield "ctxq version", version("ctxq")
