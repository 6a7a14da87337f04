"""Check the store's checksums."""

from ctxq_assets.lineage.plan import Plan
from ctxq_assets.lineage.project import Project
from ctxq_resources.errors import StoreError
from ctxq_resources.progress import Tracker
from ctxq_resources.store.files import RECORD_FOLDERS


def verify(project: Project) -> tuple[int, list[str]]:
    """Returns how many files were checked, and what is wrong. A corrupt file is set aside, so a run rebuilds it."""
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

    plan = Plan(project)
    pinned = {revision for pin in plan.pins.values() for revision in pin.revisions.values()}
    for revision in sorted(plan.record.revisions | pinned):
        needed = [f"revisions/{revision}.json"]
        if manifest := project.revisions.find(revision):
            needed += [f"blobs/{file}" for file in manifest.files.values()]
        lost = (path for path in needed if path not in paths)
        problems += [f"{store.backend.address}/{path} is missing. `ctxq run` rebuilds it" for path in lost]
    return len(paths), list(dict.fromkeys(problems))
