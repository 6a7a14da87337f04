"""Check the store's checksums, and find what nothing needs any more."""

from dataclasses import dataclass

from ctxq_assets.pipeline.plan import Plan
from ctxq_assets.pipeline.project import Project
from ctxq_resources.errors import StoreError
from ctxq_resources.progress import Tracker
from ctxq_resources.store.revisions import Manifest

RECORD_FOLDERS = ("revisions", "recipes", "latest", "shards", "pins", "models", "probes", "jobs")


def verify(project: Project) -> tuple[int, list[str]]:
    """How many files were checked, and what is wrong. A corrupt file is set aside, so a run rebuilds it."""
    store, problems = project.store, []
    paths = {path: size for folder in (*RECORD_FOLDERS, "blobs") for path, size in store.backend.sizes(folder).items()}
    tracker = Tracker("Verifying", sum(paths.values()))
    for path, size in paths.items():
        try:
            if path.startswith("blobs/"):
                store.verify(path.removeprefix("blobs/"))
            else:
                store.record(path.removesuffix(".json"))
        except StoreError as error:
            problems.append(str(error))
        tracker.advance(size)
    plan, listed = Plan(project), {path.removeprefix("blobs/") for path in paths}
    outcomes = (project.revisions.outcome(recipe) for node in plan.nodes if (recipe := plan.state(node).recipe))
    pinned = (revision for pin in plan.pins.values() for revision in pin.revisions.values())
    for revision in {*pinned, *(outcome for outcome in outcomes if isinstance(outcome, str))}:
        manifest = project.revisions.find(revision)
        lost = (
            [f"blobs/{file}" for file in manifest.files.values() if file not in listed]
            if manifest
            else [f"revisions/{revision}.json"]
        )
        problems += [f"{store.backend.address}/{path} is missing. `ctxq run` rebuilds it" for path in lost]
    return len(paths), list(dict.fromkeys(problems))


@dataclass(frozen=True)
class Garbage:
    revisions: list[Manifest]
    sizes: dict[str, int]  # by path in the store
    spared_shards: bool  # because unfinished work may still use them


def find_garbage(project: Project, completions: bool) -> Garbage:
    """The caller holds the lock."""
    store, plan = project.store, Plan(project)
    if any(job["open"] for job in store.records("jobs").values()):
        raise StoreError("a cloud job may still be writing to this store. Let `ctxq run` re-attach to it first")
    manifests = {
        name: project.revisions.manifest(name.removeprefix("revisions/")) for name in store.records("revisions")
    }
    latest, states = store.records("latest"), {node: plan.state(node) for node in plan.nodes}
    wanted = {revision for pin in plan.pins.values() for revision in pin.revisions.values()}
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
