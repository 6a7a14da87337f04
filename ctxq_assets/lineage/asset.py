"""All that an asset says about itself. Planning, Dagster, the commands and the tables follow from it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING

from pydantic import BaseModel

from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.rows import Batches, Columns
from ctxq_assets.study.rounds import Round
from ctxq_assets.study.schema import Study
from ctxq_resources.store.revisions import Manifest, Output

if TYPE_CHECKING:
    from ctxq_assets.lineage.project import Project
    from ctxq_assets.lineage.run import Run
    from ctxq_assets.lineage.step import Step


class Asset(ABC):
    name: str
    description: str
    group: str  # where the UI draws it
    version: int  # raise it when results change; recipes and shards both take it from here
    gates: Mapping[str, str] = {}  # what each one guarantees, by name
    tables: Mapping[str, Columns] = {}  # what it gives to skill.duckdb
    stage: str | None = None  # what `ctxq run --until` calls it
    uses_gpu = False

    def nodes(self, study: Study, round_: Round) -> list[Node]:
        """Lists the partitions that a round owns. By default it owns one for each genre."""
        return [Node(self.name, round_.name, genre) for genre in study.genres]

    @abstractmethod
    def inputs(self, node: Node, study: Study, round_: Round) -> list[Node]:
        """Lists the partitions whose revisions this one reads."""

    def settings(self, node: Node, study: Study, round_: Round) -> BaseModel | None:
        """Returns all of the study file that decides this partition, beyond what decides its inputs."""
        return None

    def sources(self, node: Node, project: Project) -> dict[str, str]:
        """Returns a fingerprint of each thing outside the store that this partition reads."""
        return {}

    def check(self, step: Step) -> None:
        """Refuses bad input of its own once the prompts are built, which is before any costly work."""
        return None

    @abstractmethod
    def build(self, step: Step, run: Run) -> Output:
        """Makes the partition's files and judges its gates. The caller publishes them if no gate failed."""

    def rows(self, step: Step, manifest: Manifest) -> Batches:
        """Yields a revision's rows of `tables`, without their `round` and `genre`."""
        yield from ()

    def pinned_rows(self, step: Step, manifest: Manifest) -> Batches:
        """Yields the rows to list under a pinned round's name, for a frozen revision that is no longer current."""
        yield from ()

    def shelves(self, manifest: Manifest) -> list[str]:
        """Names the folders of costly shards behind a revision. `ctxq gc` spares both unless told otherwise."""
        return []
