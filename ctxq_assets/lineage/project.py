"""A study, its home, its store, and the assets that it is made of."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel

from ctxq_assets.lineage.asset import Asset
from ctxq_assets.lineage.attempts import Attempts
from ctxq_assets.lineage.home import Home
from ctxq_assets.lineage.identity import DEMO, identify
from ctxq_assets.study.load import load_study
from ctxq_assets.study.schema import Study
from ctxq_resources.errors import InputError
from ctxq_resources.store.backends import Overlay, write_atomically
from ctxq_resources.store.files import Store
from ctxq_resources.store.lease import sole_writer
from ctxq_resources.store.opening import open_store
from ctxq_resources.store.revisions import Revisions


@dataclass(frozen=True)
class Catalogue:
    """What lineage is told about the product."""

    assets: Sequence[Asset]  # each after those that it reads
    upgrade: Callable[[Store, Home], None]  # brings a store of an earlier format to the present one


class LastRun(BaseModel):
    path: Path
    study: Study
    study_id: str | None = None  # 0.1.0 knew a study by its file's stem


def locate(study: str, home: str | Path | None) -> tuple[Path, Home]:
    """Returns the study file and its home. A study of the user's own named `demo` is reached as ./demo."""
    if study == "demo":
        return DEMO, Home(Path(home or "ctxq-runs/demo").expanduser().resolve())
    path = Path(study).expanduser().absolute()
    if path.is_dir():
        path = path / "study.yaml"
    return path, Home(Path(home or path.parent / "ctxq-runs" / path.stem).expanduser().resolve())


@dataclass(frozen=True, eq=False)
class Project:
    """It holds the study file as it was when it was opened."""

    catalogue: Catalogue
    path: Path
    study: Study
    study_id: str
    home: Home
    store: Store

    @classmethod
    def open(cls, catalogue: Catalogue, study: str, home: str | Path | None) -> Project:
        path, located = locate(study, home)
        loaded = load_study(path)
        store = _open_store(catalogue, loaded, located)
        return cls(catalogue, path, loaded, identify(path, located.folder, store), located, store)

    @classmethod
    def last_run(cls, catalogue: Catalogue, folder: str | Path) -> Project:
        """Opens the study that last ran in a home. It needs none of the study's files."""
        home = Home(Path(folder).expanduser().resolve())
        if not home.last_run.exists():
            raise InputError(f"no study has run in {home.folder}. A home is the folder that holds skill.duckdb")
        last = LastRun(**json.loads(home.last_run.read_bytes()))
        store = _open_store(catalogue, last.study, home)
        return cls(catalogue, last.path, last.study, last.study_id or last.path.stem, home, store)

    def reopened(self) -> Project:
        """Opens the study file as it is now."""
        return Project.open(self.catalogue, str(self.path), self.home.folder)

    def on_trial(self) -> Project:
        """Returns a twin whose writes stay in memory."""
        return replace(self, store=Store(Overlay(self.store.backend)))

    def mark_as_last_run(self) -> None:
        last = LastRun(path=self.path, study=self.study, study_id=self.study_id)
        write_atomically(self.home.last_run, last.model_dump_json(indent=1).encode())

    @property
    def is_last_run(self) -> bool:
        if not self.home.last_run.exists():
            return False
        last = LastRun(**json.loads(self.home.last_run.read_bytes()))
        return last.study_id == self.study_id and _address(last.study, self.home) == _address(self.study, self.home)

    @cached_property
    def assets(self) -> Mapping[str, Asset]:
        return {asset.name: asset for asset in self.catalogue.assets}

    @cached_property
    def revisions(self) -> Revisions:
        return Revisions(self.store)

    @property
    def pin_file(self) -> Path:
        beside = self.home.folder / self.path.name if self.path == DEMO else self.path
        return beside.with_suffix(".pins.json")

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Makes this the only writer of the home and of the store. It is re-entrant."""
        if self.home.held:
            self._upgrade_for_good()
            yield
            return
        with self.home.lock(), sole_writer(self.store, self.home.folder):
            self._upgrade_for_good()
            Attempts(self.store).interrupt_running()
            yield

    def _upgrade_for_good(self) -> None:
        self.store.discard_changes_in_memory()
        if self.store.outdated:
            self.catalogue.upgrade(self.store, self.home)


def _address(study: Study, home: Home) -> str:
    if study.store:
        return study.store
    if study.gce:
        return f"gs://{study.gce.bucket.removeprefix('gs://')}"
    return str(home.folder / "store")


def _open_store(catalogue: Catalogue, study: Study, home: Home) -> Store:
    store = open_store(_address(study, home), study.gce.project if study.gce else None)
    if store.outdated:  # a reader leaves an older store as it is; the first writer upgrades it for good
        store.keep_changes_in_memory()
        catalogue.upgrade(store, home)
    return store
