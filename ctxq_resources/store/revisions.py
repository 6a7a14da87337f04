"""Revisions: what a recipe made, once its gates had passed."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ctxq_resources.errors import StoreError
from ctxq_resources.gates import Gate, enforce
from ctxq_resources.store.files import Store
from ctxq_resources.store.hashing import digest

MANIFEST_FORMAT = 1  # part of each revision's name, so it changes only when a manifest's layout does


@dataclass(frozen=True)
class Recipe:
    asset: str
    partition: str
    version: int  # of the asset
    settings: dict[str, Any]
    inputs: dict[str, str]  # "asset/partition": revision
    sources: dict[str, str] = field(default_factory=dict)  # fingerprints of the user's files

    @property
    def key(self) -> str:
        return digest(vars(self))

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


class Revisions:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._manifests: dict[str, Manifest] = {}

    def publish(self, recipe: Recipe, output: Output) -> Manifest:
        enforce(output.gates)
        # Without the fingerprints, so that a file saved anew with the same rows gives the same revision.
        body = {"format": MANIFEST_FORMAT, "recipe": asdict(replace(recipe, sources={})), **asdict(output)}
        revision = digest(body)
        self.store.put_record(f"revisions/{revision}", body)
        self.store.put_record(f"recipes/{recipe.key}", {"revision": revision})
        return self.manifest(revision)

    def made_by(self, recipe: Recipe) -> str | None:
        """Returns the revision that this recipe made, if it has made one."""
        body = self.store.record(f"recipes/{recipe.key}")
        return body["revision"] if body else None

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
