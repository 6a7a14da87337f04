"""A view is rebuilt whole, and only when it is behind the last results."""

import json
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from pydantic import BaseModel, ValidationError

from ctxq_assets.lineage.home import Home
from ctxq_assets.lineage.states import LastResults
from ctxq_resources.store.backends import write_atomically
from ctxq_resources.store.hashing import digest


@dataclass(frozen=True)
class Findings:
    """The summary that a report leads with."""

    by_heading: dict[str, list[str]]  # sentences under headings
    lines: list[str]  # laid out for a terminal


class ViewNotes(BaseModel):
    """What views.json says of a home's views. Stamps are by view."""

    study_id: str = ""
    built: dict[str, str] = {}
    tried: dict[str, str] = {}
    findings: dict[str, list[str]] = {}
    lines: list[str] = []

    @classmethod
    def read(cls, home: Home) -> ViewNotes:
        with suppress(OSError, ValidationError):
            return cls.model_validate_json((home.folder / "views.json").read_bytes())
        return cls()

    def write(self, home: Home) -> None:
        write_atomically(home.folder / "views.json", json.dumps(self.model_dump()).encode())


class View(ABC):
    name: str
    description: str
    version: int  # raise it when what the view shows changes

    @abstractmethod
    def files(self, home: Home) -> list[Path]:
        """Lists the files that must exist, the one that a reader opens first."""

    @abstractmethod
    def write(self, results: LastResults) -> Findings | None:
        """Writes the files, and returns the findings if it states any."""

    def stamp(self, results: LastResults) -> str:
        """Returns a hash of all that the view shows."""
        whole = sorted(manifest.revision for manifest in results.current.values())
        tables = [asset.tables for asset in results.project.assets.values()]
        return digest(self.version, version("ctxq"), tables, results.snapshot.model_dump(mode="json"), whole)

    def is_behind(self, results: LastResults) -> bool:
        built = ViewNotes.read(results.project.home).built
        return not self.is_of(results) or built.get(self.name) != self.stamp(results)

    def is_of(self, results: LastResults) -> bool:
        """Says whether it exists and shows this study, however far behind it is."""
        home = results.project.home
        all_there = all(file.exists() for file in self.files(home))
        return all_there and ViewNotes.read(home).study_id == results.project.study_id

    def has_failed(self, results: LastResults) -> bool:
        """Says whether building it from these very results was tried and did not finish."""
        return ViewNotes.read(results.project.home).tried.get(self.name) == self.stamp(results)

    def refresh(self, results: LastResults) -> bool:
        """Rebuilds it if it is behind, and says whether it did. The caller holds the home's lock."""
        if not self.is_behind(results):
            return False
        home, stamp = results.project.home, self.stamp(results)
        notes = ViewNotes.read(home)
        notes.built.pop(self.name, None)
        notes.tried[self.name] = stamp
        notes.write(home)
        findings = self.write(results)
        notes = ViewNotes.read(home)
        notes.study_id, notes.built[self.name] = results.project.study_id, stamp
        del notes.tried[self.name]
        if findings is not None:
            notes.findings, notes.lines = findings.by_heading, findings.lines
        notes.write(home)
        return True
