"""A study, its home and its store."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from filelock import FileLock, Timeout

from ctxq_assets.inputs.sources import local_path
from ctxq_assets.pipeline.fingerprints import Fingerprints
from ctxq_assets.study.load import TEMPLATES, load_study
from ctxq_assets.study.schema import Study
from ctxq_resources.errors import CtxqError, InputError
from ctxq_resources.model.identity import ModelIdentity, weight_hashes
from ctxq_resources.store.backends import Overlay, write_atomically
from ctxq_resources.store.files import Store
from ctxq_resources.store.opening import open_store
from ctxq_resources.store.revisions import Revisions

DEMO = TEMPLATES / "demo" / "study.yaml"
SNAPSHOT = "last-run.json"


def locate(study: str, home: str | Path | None) -> tuple[Path, Path]:
    """The study file and its home. A study of the user's own named `demo` is reached as ./demo."""
    if study == "demo":
        return DEMO, Path(home or "ctxq-runs/demo").resolve()
    path = Path(study).expanduser().absolute()
    path = path / "study.yaml" if path.is_dir() else path
    return path, Path(home or path.parent / "ctxq-runs" / path.stem).expanduser().resolve()


@cache
def _lock(home: Path) -> FileLock:
    return FileLock(home / ".lock")


@dataclass(frozen=True)
class Project:
    path: Path
    home: Path
    study: Study
    store: Store
    sources: dict[str, str]  # a fingerprint of each thing that the battery, queries and prompts are made from
    pin_file: Path | None = None  # none when the home is read on its own

    @classmethod
    def open(cls, study: str = "demo", home: str | Path | None = None) -> "Project":
        path, folder = locate(study, home)
        loaded = load_study(path)
        pin_file = (folder / path.name if path == DEMO else path).with_suffix(".pins.json")
        sources = Fingerprints(folder).of_study(loaded, path.parent)
        return cls(path, folder, loaded, _store(loaded, folder), sources, pin_file)

    @classmethod
    def last_run(cls, home: str | Path) -> "Project":
        """The study as it last ran in this home. It needs none of the study's files."""
        folder = Path(home).expanduser().resolve()
        if not (folder / SNAPSHOT).exists():
            raise InputError(f"no study has run in {folder}. A home is the folder that holds skill.duckdb")
        snapshot = json.loads((folder / SNAPSHOT).read_bytes())
        study = Study.model_validate(snapshot["study"])
        return cls(folder / snapshot["path"], folder, study, _store(study, folder), snapshot["sources"])

    def remember(self) -> None:
        snapshot = {
            "path": str(self.path),
            "study": self.study.model_dump(exclude_unset=True),
            "sources": self.sources,
        }
        write_atomically(self.home / SNAPSHOT, json.dumps(snapshot, indent=1).encode())

    def on_trial(self) -> "Project":
        """A twin whose writes stay in memory."""
        return replace(self, store=Store(Overlay(self.store.backend)))

    @cached_property
    def revisions(self) -> Revisions:
        return Revisions(self.store)

    @property
    def database(self) -> Path:
        return self.home / "skill.duckdb"

    @property
    def report(self) -> Path:
        return self.home / "report" / "index.html"

    @contextmanager
    def lock(self) -> Iterator[None]:
        """One writer at a time in a home. The system frees it if its holder is killed."""
        self.home.mkdir(parents=True, exist_ok=True)
        lock = _lock(self.home)
        try:
            lock.acquire(timeout=1)
        except Timeout:
            print(f"Waiting for another run in {self.home}", file=sys.stderr)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    @property
    def busy(self) -> bool:
        """Whether another process is building here."""
        try:
            with _lock(self.home).acquire(timeout=0) if self.home.exists() else nullcontext():
                return False
        except Timeout:
            return True

    def model_location(self, model: ModelIdentity) -> str:
        if not model.hashes:
            return model.name
        folder = local_path(self.path.parent, model.name)
        if weight_hashes(Fingerprints(self.home).of_model(folder)) != weight_hashes(model.hashes):
            raise CtxqError(f"{folder} no longer holds the weights that these prompts' other results came from")
        return str(folder)


def _store(study: Study, home: Path) -> Store:
    bucket = study.gce and f"gs://{study.gce.bucket.removeprefix('gs://')}"
    return open_store(study.store or bucket or str(home / "store"), study.gce.project if study.gce else None)
