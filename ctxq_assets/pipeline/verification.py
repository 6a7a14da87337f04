"""Check the store's checksums."""

from ctxq_assets.pipeline.plan import Plan
from ctxq_assets.pipeline.project import Project
from ctxq_resources.errors import StoreError
from ctxq_resources.progress import Tracker
from ctxq_resources.store.files import RECORD_FOLDERS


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
