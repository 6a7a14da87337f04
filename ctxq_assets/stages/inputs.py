"""The battery, queries and prompts. They are read and checked together, once, and each asset takes its share."""

from dataclasses import asdict
from typing import Any

from ctxq_assets.inputs.sources import local_path
from ctxq_assets.pipeline.fingerprints import Fingerprints
from ctxq_assets.pipeline.project import Project
from ctxq_assets.pipeline.step import RunOptions, Step
from ctxq_assets.pipeline.wiring import BATTERY, INPUT_ASSETS, VERSIONS, Node
from ctxq_assets.study.rounds import ROOT
from ctxq_resources.errors import InputError
from ctxq_resources.gates import Gate
from ctxq_resources.model.identity import ModelIdentity, resolve
from ctxq_resources.store.hashing import digest
from ctxq_resources.store.revisions import Output
from ctxq_resources.store.shards import Shelf


def build(step: Step, options: RunOptions | None = None) -> Output:
    shard = prepared_inputs(step.project)[_shard_name(step.node)]
    return Output(shard["files"], shard["info"], [Gate(**gate) for gate in shard["gates"]])


def _shard_name(node: Node) -> str:
    return str(node).replace("/", ".")


def prepared_inputs(project: Project) -> dict[str, dict[str, Any]]:
    shelf = Shelf(project.store, "inputs", [VERSIONS[asset] for asset in INPUT_ASSETS], project.sources)
    shards = shelf.whole()
    failed = any(gate["status"] == "failed" for shard in shards.values() for gate in shard["gates"])
    if failed or len(shards) < 1 + 2 * len(project.study.genres):
        outputs = _outputs(project)
        if Fingerprints(project.home).of_study(project.study, project.path.parent) != project.sources:
            raise InputError("one of the study's files changed while it was being read. Run again")
        for node, output in outputs.items():
            shelf.put(_shard_name(node), **asdict(output))
        return shelf.whole()
    return shards


def _outputs(project: Project) -> dict[Node, Output]:
    from ctxq_assets.inputs.prepare import prepare

    study, store = project.study, project.store
    folder = local_path(project.path.parent, study.model.name)
    hashes = Fingerprints(project.home).of_model(folder)
    location = str(folder) if hashes else study.model.name
    record = f"models/{digest(study.model.model_dump(exclude={'device_map', 'template_options'}), hashes)}"
    prepared = prepare(study, project.path, store, location, lambda: _identity(project, record, location, hashes))
    model = next(grid.model for grid, _, _ in prepared.prompts.values())
    store.put_record(record, asdict(model))

    def rows(items: list[Any]) -> str:
        return store.put_json([{key: value for key, value in asdict(item).items() if key != "where"} for item in items])

    plain = [c for c in prepared.battery if not c.conversation] + [
        c for c in prepared.battery if c.family.lower() == "default"
    ]
    default = study.default_context or next((context.id for context in plain), None)
    info: dict[str, Any] = {
        "contexts": len(prepared.battery),
        "default_context": default,
        "sources": prepared.provenance.get("", {}),
    }
    outputs = {BATTERY: Output({"contexts": rows(prepared.battery)}, info)}
    for genre, pool in prepared.pools.items():
        info = {"queries": len(pool), "sources": prepared.provenance[genre]}
        outputs[Node("queries", ROOT, genre)] = Output({"queries": rows(pool)}, info)
        grid, gate, imports = prepared.prompts[genre]
        # None marks a cell whose target is imported without its answer: it is not to be generated.
        settled = dict.fromkeys(imports.targets) | imports.answers
        files = {"grid": asdict(grid), "imports": asdict(imports), "answers": settled}
        info = {
            "model": digest(asdict(model)),
            "layers": model.layers,
            "window": model.window,
            "cells": len(grid.contexts) * len(pool),
            "families": len(set(grid.families)),
            "longest": grid.longest(),
        }
        outputs[Node("prompts", ROOT, genre)] = Output(
            {role: store.put_json(v) for role, v in files.items()}, info, [gate]
        )
    return outputs


def _identity(project: Project, record: str, location: str, hashes: dict[str, str]) -> ModelIdentity:
    """Resolved once, and stored only when the study has proved valid."""
    spec, rented = project.study.model, bool(project.study.gce)
    if not hashes and (spec.name.startswith((".", "/", "~")) or local_path(project.path.parent, spec.name).is_dir()):
        raise InputError(f"model: `{spec.name}` is not a folder that holds a config.json")
    stored = project.store.record(record)
    if stored and (stored["for_gpu"] or not rented):
        return ModelIdentity(**stored)
    return resolve(
        spec.name,
        location,
        hashes,
        revision=spec.revision,
        dtype=spec.dtype,
        engine=spec.engine,
        remote_code=spec.trust_remote_code,
        rented_gpu=rented,
    )
