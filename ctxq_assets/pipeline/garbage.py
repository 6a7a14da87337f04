"""Find what nothing needs any more."""

from dataclasses import dataclass

from ctxq_assets.pipeline.plan import Plan
from ctxq_assets.pipeline.project import Project
from ctxq_resources.compute.ledger import open_jobs
from ctxq_resources.errors import StoreError
from ctxq_resources.store.files import RECORD_FOLDERS
from ctxq_resources.store.revisions import Manifest


@dataclass(frozen=True)
class Garbage:
    revisions: list[Manifest]
    sizes: dict[str, int]  # by path in the store
    spared_shards: bool  # because unfinished work may still use them


def find_garbage(project: Project, completions: bool) -> Garbage:
    """The caller holds the lock."""
    store, plan = project.store, Plan(project)
    if open_jobs(store):
        raise StoreError("a cloud job may still be writing to this store. Let `ctxq run` re-attach to it first")
    manifests = {
        name: project.revisions.manifest(name.removeprefix("revisions/")) for name in store.records("revisions")
    }
    latest, states = store.records("latest"), {node: plan.state(node) for node in plan.nodes}
    wanted = {revision for pin in plan.pins.values() for revision in pin.revisions.values()}
    # Other study files may share this store.
    wanted |= {revision for pin in store.records("pins").values() for revision in pin["revisions"].values()}
    others = (shown for name, shown in store.records("studies").items() if name != f"studies/{project.path.stem}")
    wanted |= {revision for shown in others for revision in shown}
    wanted |= {state.manifest.revision for state in states.values() if state.manifest}
    # A stale partition's rows will serve its next revision.
    wanted |= {
        latest[name]["revision"]
        for node, s in states.items()
        if not s.manifest and (name := f"latest/{node}") in latest
    }
    kept = {manifest.revision: manifest for manifest in manifests.values() if manifest.revision in wanted}
    answers = [
        m for m in manifests.values() if m.recipe.asset == "completions" and (m.revision in wanted or not completions)
    ]
    # Answers are of no use without the prompts and ids that they answer.
    queue = list(answers)
    while queue:
        manifest = queue.pop()
        kept[manifest.revision] = manifest
        queue += filter(None, map(project.revisions.find, manifest.recipe.inputs.values()))
    files = {file for manifest in kept.values() for file in manifest.files.values()}
    in_use = {shelf for manifest in answers for shelf in manifest.info["shelves"]}
    unfinished = any(not state.manifest for state in states.values())

    def needed(name: str, shard: dict) -> bool:
        own = set(shard["files"].values())
        if name.startswith("shards/answers/"):
            return unfinished or not completions or name.rpartition("/")[0] in in_use
        return unfinished or own <= files or name.startswith("shards/downloads/")

    shards = store.records("shards")
    dropped = {name for name, shard in shards.items() if not needed(name, shard)}
    files |= {file for name, shard in shards.items() if name not in dropped for file in shard["files"].values()}
    dropped |= {name for name, manifest in manifests.items() if manifest.revision not in kept}
    for name, record in (latest | store.records("recipes")).items():
        if "revision" in record and record["revision"] not in kept:
            dropped.add(name)
    # Records come before the files that they name, so an interrupted removal leaves nothing dangling.
    sizes = {
        p: size
        for folder in RECORD_FOLDERS
        for p, size in store.backend.sizes(folder).items()
        if p.removesuffix(".json") in dropped
    }
    sizes |= {f"blobs/{file}": size for file, size in store.blobs().items() if file not in files}
    for folder in ("partial", "quarantine", "reports", *["weights"] * (not unfinished)):
        sizes |= store.backend.sizes(folder)
    return Garbage([manifest for name, manifest in manifests.items() if name in dropped], sizes, unfinished)
