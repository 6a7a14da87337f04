"""Bring a store from format 1, which release 0.1.0 wrote, to format 2.

Format 1 kept no list of a study's results: a reader worked them out from 0.1.0's recipes. This does that once, and
records what it finds. Blobs, revisions, pins and shards stay as they are.
"""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ctxq_assets.assets import ASSETS
from ctxq_assets.lineage.home import Home
from ctxq_assets.lineage.identity import DEMO, recorded_path
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.pins import stored_pins
from ctxq_assets.lineage.records import LastBuilt, RecordedState, Snapshot, StudyRecord, write_study
from ctxq_assets.lineage.setups import Setup, resolve_setups
from ctxq_assets.study.readout import with_first_release_defaults
from ctxq_assets.study.schema import Study
from ctxq_assets.tasks.grid import PromptGrid
from ctxq_assets.tasks.mask_trial import MaskOutcome, MaskTrial
from ctxq_resources.store.files import Store
from ctxq_resources.store.revisions import Manifest, Revisions

INPUT_ASSETS = ("battery", "queries", "prompts")
FEATURE_ASSETS = ("feature_packs_last", "feature_packs_pool", "feature_packs_mix")
FORMAT_1_ASSETS = (*INPUT_ASSETS, "completions", "target_packs", *FEATURE_ASSETS, "fits", "nulls", "contrasts")
CAPTURE_VERSION = 1


def upgrade(store: Store, home: Home) -> None:
    """It can be interrupted and run again: nothing that it reads is dropped until the format is raised."""
    revisions = Revisions(store)
    manifests = [revisions.manifest(name.removeprefix("revisions/")) for name in store.records("revisions")]
    _keep_mask_trials(store, manifests)
    for name, body in store.records("recipes").items():
        if "revision" not in body:  # a failure, which the next run tries afresh
            store.drop_record(name)
    for name, shown in store.records("studies").items():
        if isinstance(shown, list):
            latest = {m.recipe.name: LastBuilt(revision=m.revision) for m in manifests if m.revision in shown}
            write_study(store, name.removeprefix("studies/"), StudyRecord(latest=latest))
    _record_last_run(store, home, manifests)
    store.mark_format()
    for name in (*store.records("latest"), *store.records("probes")):
        store.drop_record(name)


def _keep_mask_trials(store: Store, manifests: list[Manifest]) -> None:
    """Format 1 had one trial a model, which stood for every grid whose contexts were no longer than those tried."""
    for manifest in manifests:
        if manifest.recipe.asset == "prompts" and manifest.files["grid"] in store.blobs():
            grid = PromptGrid.of(store.get_json(manifest.files["grid"]))
            probe = store.record(f"probes/{grid.model.numerics}")
            if probe and probe["longest"] >= max(len(line.prefix) for line in grid.lines):
                MaskTrial(store, grid, CAPTURE_VERSION).keep(MaskOutcome(**probe))


def _record_last_run(store: Store, home: Home, manifests: list[Manifest]) -> None:
    latest = {name.removeprefix("latest/"): LastBuilt(**body) for name, body in store.records("latest").items()}
    if not home.last_run.exists():  # a bucket that another home filled
        write_study(store, "format 1", StudyRecord(latest=latest))
        return
    last_run = json.loads(home.last_run.read_bytes())
    path, study = Path(last_run["path"]), Study(**with_first_release_defaults(last_run["study"]))
    pins = stored_pins(store, path.stem)
    setups = resolve_setups(study, pins)
    found: dict[str, str] = {}
    states: dict[str, RecordedState] = {}
    for asset in (asset for asset in ASSETS if asset.name in FORMAT_1_ASSETS):
        for setup in setups.values():
            for node in asset.nodes(setup.study, setup.round):
                sources = last_run["sources"] if asset.name in INPUT_ASSETS else {}
                if revision := _current(store, manifests, node, setup, sources, found | dict(setup.frozen)):
                    found[str(node)] = revision
                    latest[str(node)] = LastBuilt(revision=revision, sources=sources)
                    states[str(node)] = RecordedState(status="current", revision=revision)
                else:
                    states[str(node)] = RecordedState(status="missing", reason="its last run did not build it")
    record = StudyRecord(
        path=recorded_path(_whereabouts(path, home), home.folder),
        snapshot=Snapshot(study=study, pins=pins, states=states),
        latest=latest,
        unfinished=len(found) < len(states),
    )
    write_study(store, path.stem, record)


def _whereabouts(path: Path, home: Home) -> Path:
    """Finds the study file, which may have been copied with its home, or lie in another installation of ctxq."""
    if path.parts[-4:] == DEMO.parts[-4:]:
        return DEMO
    beside = home.folder.parent.parent / path.name
    return beside if home.folder.parts[-2:] == ("ctxq-runs", path.stem) and beside.exists() else path


def _current(
    store: Store, manifests: list[Manifest], node: Node, setup: Setup, sources: dict[str, str], inputs: dict[str, str]
) -> str | None:
    """Returns the revision that 0.1.0 took for current: one made with these settings, from these inputs."""
    for manifest in manifests:
        recipe = manifest.recipe
        alike = recipe.name == str(node) and recipe.settings == _settings(node, setup)
        if alike and recipe.inputs.items() <= inputs.items() and recipe.inputs.keys() == _inputs(node, setup):
            outcome = store.record(f"recipes/{replace(recipe, sources=sources).key}")
            if outcome == {"revision": manifest.revision}:
                return manifest.revision
    return None


def _inputs(node: Node, setup: Setup) -> set[str]:
    asset = next(asset for asset in ASSETS if asset.name == node.asset)
    read = asset.inputs(node, setup.study, setup.round)
    return {str(source) for source in read if source.asset in FORMAT_1_ASSETS}


def _settings(node: Node, setup: Setup) -> dict[str, Any]:
    """Returns a recipe's settings as 0.1.0 wrote them."""
    study, round_, readout = setup.study, setup.round, setup.study.readout
    if node.asset in FEATURE_ASSETS:
        own = [part for part in round_.parts if round_.owner(part) == round_.name]
        mixed = node.asset == "feature_packs_mix"
        return {"groups": [round_.read(part).group for part in own if (part == "qry_mix") == mixed]}
    by_asset: dict[str, dict[str, Any]] = {
        "completions": {"max_tokens": round_.generation.max_tokens},
        "target_packs": {"regeneration": study.regeneration, "seed": study.seed},
        "fits": {
            "arms": [[name, {"parts": arm.parts, "blend": arm.blend}] for name, arm in round_.arms.items()],
            "selection": round_.selection,
            "train_on": study.genres[node.genre].train_on if node.genre else None,
            "lacks_last_layer": study.lacks_last_layer,
            **readout.model_dump(include={"rank", "layers", "headline_layer"}),
        },
        "nulls": {
            "permutations": readout.permutations,
            "null_seed": study.seed if readout.null_seed is None else readout.null_seed,
        },
        "contrasts": {
            "contrasts": [[name, [asdict(term) for term in terms]] for name, terms in round_.contrasts.items()],
            "bootstrap": readout.bootstrap,
            "seed": study.seed,
        },
    }
    return by_asset.get(node.asset, {})
