"""What the store remembers of each study that has run in it."""

from typing import Any, Literal

from pydantic import BaseModel, field_validator

from ctxq_assets.study.readout import with_first_release_defaults
from ctxq_assets.study.schema import Study
from ctxq_resources.gates import Gate
from ctxq_resources.store.files import Store

Status = Literal["current", "missing", "stale", "running", "interrupted", "failed", "blocked"]


class Pin(BaseModel):
    """A pin freezes the revisions and settings of a round's ancestry."""

    revisions: dict[str, str]  # by node
    study: Study

    @field_validator("study", mode="before")
    @classmethod
    def _as_it_was_run(cls, study: Any) -> Any:
        """Only a pin from 0.1.0 lacks a read-out setting, since later ones spell them all out."""
        return with_first_release_defaults(study) if isinstance(study, dict) else study


class RecordedState(BaseModel):
    status: Status
    reason: str = ""
    revision: str | None = None
    gates: list[Gate] = []  # those of a failure; a revision holds its own


class Snapshot(BaseModel):
    """A study's last results. It names their revisions, so it outlives any change to ctxq's methods."""

    study: Study
    pins: dict[str, Pin]
    states: dict[str, RecordedState]  # by node
    out_of_date: str = ""  # why the study file no longer describes these results

    @property
    def revisions(self) -> dict[str, str]:
        return {name: state.revision for name, state in self.states.items() if state.revision}


class LastBuilt(BaseModel):
    revision: str
    sources: dict[str, str] = {}


class StudyRecord(BaseModel):
    path: str | None = None  # of the study file, from the home
    labelled: bool = False  # whether a file beside the study names this record
    snapshot: Snapshot | None = None
    latest: dict[str, LastBuilt] = {}  # by node, whether or not it is still current
    unfinished: bool = False  # whether work is left, which may use shards that no revision names yet

    @property
    def revisions(self) -> set[str]:
        """Returns every revision that the study shows, pins, or would build on."""
        revisions = {built.revision for built in self.latest.values()}
        if self.snapshot:
            revisions.update(self.snapshot.revisions.values())
            revisions.update(revision for pin in self.snapshot.pins.values() for revision in pin.revisions.values())
        return revisions


def read_studies(store: Store) -> dict[str, StudyRecord]:
    """Returns each study's record, by its id."""
    return {name.removeprefix("studies/"): StudyRecord(**body) for name, body in store.records("studies").items()}


def read_study(store: Store, study_id: str) -> StudyRecord:
    return StudyRecord(**store.record(f"studies/{study_id}") or {})


def write_study(store: Store, study_id: str, record: StudyRecord) -> None:
    store.put_record(f"studies/{study_id}", record.model_dump(mode="json"))
