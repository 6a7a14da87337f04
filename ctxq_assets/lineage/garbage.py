"""Find what no study in a store needs any more."""

from collections.abc import Iterable
from dataclasses import dataclass

from ctxq_assets.lineage.plan import Plan
from ctxq_assets.lineage.project import Project
from ctxq_assets.lineage.records import read_studies
from ctxq_resources.compute.ledger import open_jobs
from ctxq_resources.errors import StoreError
from ctxq_resources.store.files import RECORD_FOLDERS
from ctxq_resources.store.revisions import Manifest

SCRATCH_FOLDERS = ("partial", "quarantine", "reports")
LASTING_SHARDS = ("shards/downloads/", "shards/probes/")  # tiny, or not to be had again


@dataclass(frozen=True)
class Garbage:
    revisions: list[Manifest]
    sizes: dict[str, int]  # by path in the store, records before the files that they name
    spared_shards: bool  # because unfinished work may still use them


def find_garbage(project: Project, include_costly: bool) -> Garbage:
    """The caller holds the lock. What is costly to make again stays, unless `include_costly` is set."""
    store, plan = project.store, Plan(project)
    if open_jobs(store):
        raise StoreError(
            "a job on another machine may still be writing to this store. Let `ctxq run` re-attach to it first"
        )
    studies = read_studies(store)
    others = [record for study_id, record in studies.items() if study_id != project.study_id]
    unfinished = bool(plan.behind) or any(record.unfinished for record in others)

    manifests = [project.revisions.manifest(name.removeprefix("revisions/")) for name in store.records("revisions")]
    wanted = {manifest.revision for manifest in plan.current.values()}
    wanted.update(revision for pin in plan.pins.values() for revision in pin.revisions.values())
    wanted.update(revision for pin in store.records("pins").values() for revision in pin["revisions"].values())
    wanted.update(revision for record in studies.values() for revision in record.revisions)
    shelves = {one.revision: project.assets[one.recipe.asset].shelves(one) for one in manifests}
    costly = [one for one in manifests if shelves[one.revision] and (one.revision in wanted or not include_costly)]
    wanted.update(_with_ancestry(project, costly))
    kept = [manifest for manifest in manifests if manifest.revision in wanted]

    files = {file for manifest in kept for file in manifest.files.values()}
    kept_shelves = tuple(f"{shelf}/" for manifest in kept for shelf in shelves[manifest.revision])
    dropped = {f"revisions/{manifest.revision}" for manifest in manifests if manifest.revision not in wanted}
    dropped.update(name for name, record in store.records("recipes").items() if record["revision"] not in wanted)
    published = frozenset(files)
    for name, shard in store.records("shards").items():
        own_files = set(shard["files"].values())
        spared = unfinished or name.startswith(LASTING_SHARDS + kept_shelves)
        if spared or own_files <= published or (name.startswith("shards/answers/") and not include_costly):
            files |= own_files
        else:
            dropped.add(name)

    sizes: dict[str, int] = {}
    for folder in RECORD_FOLDERS:
        listed = store.backend.sizes(folder)
        sizes |= {path: size for path, size in listed.items() if path.removesuffix(".json") in dropped}
    sizes |= {f"blobs/{file}": size for file, size in store.blobs().items() if file not in files}
    for folder in SCRATCH_FOLDERS if unfinished else (*SCRATCH_FOLDERS, "weights"):
        sizes |= store.backend.sizes(folder)
    return Garbage([manifest for manifest in manifests if manifest.revision not in wanted], sizes, unfinished)


def _with_ancestry(project: Project, manifests: Iterable[Manifest]) -> set[str]:
    """Returns these revisions and all that they read, without which they would be of no use."""
    revisions, queue = set[str](), list(manifests)
    while queue:
        manifest = queue.pop()
        revisions.add(manifest.revision)
        unseen = set(manifest.recipe.inputs.values()) - revisions
        queue += filter(None, map(project.revisions.find, unseen))
    return revisions
