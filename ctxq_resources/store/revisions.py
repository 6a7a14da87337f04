"""Revisions: what a recipe made, once its gates had passed."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ctxq_resources.errors import StoreError
from ctxq_resources.gates import Gate, enforce
from ctxq_resources.store.files import FORMAT, Store
from ctxq_resources.store.hashing import digest


@dataclass(frozen=True)
class Recipe:
    asset: str
    partition: str
    version: int  # of the stage; raised by hand when its results change
    settings: dict[str, Any]
    inputs: dict[str, str]  # "asset/partition": revision
    sources: dict[str, str] = field(default_factory=dict)  # fingerprints of the user's files

    @property
    def key(self) -> str:
        return digest(asdict(self))

    @property
    def name(self) -> str:
        return f"{self.asset}/{self.partition}".rstrip("/")


@dataclass(frozen=True)
class Output:
    files: dict[str, str]  # by role
    info: dict[str, Any] = field(default_factory=dict)
    gates: list[Gate] = field(default_factory=list)


@dataclass(frozen=True)
class Manifest:
    revision: str
    recipe: Recipe
    files: dict[str, str]
    info: dict[str, Any]
    gates: list[Gate]


@dataclass(frozen=True)
class Failure:
    reason: str
    gates: list[Gate]
    time: float


class Revisions:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._manifests: dict[str, Manifest] = {}

    def publish(self, recipe: Recipe, output: Output) -> Manifest:
        enforce(output.gates)
        # Without the fingerprints, so that a file saved anew with the same rows gives the same revision.
        body = {"format": FORMAT, "recipe": asdict(replace(recipe, sources={})), **asdict(output)}
        revision = digest(body)
        self.store.put_record(f"revisions/{revision}", body)
        self.store.put_record(f"latest/{recipe.name}", {"revision": revision, "sources": recipe.sources})
        self.store.put_record(f"recipes/{recipe.key}", {"revision": revision})
        return self.manifest(revision)

    def fail(self, recipe: Recipe, reason: str, gates: Sequence[Gate] = ()) -> None:
        self.store.put_record(f"recipes/{recipe.key}", asdict(Failure(reason, list(gates), time.time())))

    def outcome(self, recipe: Recipe) -> str | Failure | None:
        """The revision that this recipe made, how it failed, or None if it was never tried."""
        body = self.store.record(f"recipes/{recipe.key}")
        if body is None or "revision" in body:
            return body and body["revision"]
        return Failure(body["reason"], [Gate(**gate) for gate in body["gates"]], body["time"])

    def latest(self, name: str) -> Recipe | None:
        """The recipe that last made this partition."""
        body = self.store.record(f"latest/{name}")
        manifest = body and self.find(body["revision"])
        return replace(manifest.recipe, sources=body["sources"]) if manifest else None

    def find(self, revision: str) -> Manifest | None:
        if revision not in self._manifests and (body := self.store.record(f"revisions/{revision}")):
            if digest(body) != revision:
                self.store.corrupt(f"revisions/{revision}.json")
            gates = [Gate(**gate) for gate in body["gates"]]
            self._manifests[revision] = Manifest(revision, Recipe(**body["recipe"]), body["files"], body["info"], gates)
        return self._manifests.get(revision)

    def manifest(self, revision: str) -> Manifest:
        if manifest := self.find(revision):
            return manifest
        raise StoreError(f"revision {revision} is not in the store")
