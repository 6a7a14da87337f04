"""The state of every node, and the one loader: a revision is handed out only if it is current or pinned."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.project import Project
from ctxq_assets.lineage.records import Pin, Snapshot, Status
from ctxq_assets.lineage.setups import resolve_setups
from ctxq_assets.study.schema import Study
from ctxq_resources.errors import StoreError
from ctxq_resources.gates import Gate, any_failed
from ctxq_resources.store.revisions import Manifest, Recipe

DAMAGED = "one of its files is missing or corrupt"


@dataclass(frozen=True)
class State:
    status: Status
    reason: str = ""
    recipe: Recipe | None = None  # known once every input is current
    manifest: Manifest | None = None  # there if, and only if, it is current
    gates: Sequence[Gate] = ()  # those of its revision, or of its failure
    since: float = 0  # when it failed or was interrupted


class States(ABC):
    """It looks at the store once, so make a new one after the store changes."""

    nodes: list[Node]  # each after those that it reads

    def __init__(self, project: Project, study: Study, pins: Mapping[str, Pin]) -> None:
        self.project, self.study, self.pins = project, study, pins
        self.setups = resolve_setups(study, pins)
        self._states: dict[Node, State] = {}

    @abstractmethod
    def _find_state(self, node: Node) -> State:
        """Works out the state of one of `nodes`."""

    def state(self, node: Node) -> State:
        if node not in self._states:
            known = node in self.nodes
            self._states[node] = self._find_state(node) if known else State("blocked", f"the study has no {node}")
        return self._states[node]

    def seen_from(self, round_: str, node: Node) -> State:
        """Returns a node's state for a round, whose pin may have frozen it at an earlier revision."""
        setup = self.setups[round_]
        if node.round not in setup.frozen_rounds:
            return self.state(node)
        revision = setup.frozen.get(str(node))
        if revision and (manifest := self.whole(revision)):
            return State("current", manifest=manifest)
        remedy = f"Restore it, or run `ctxq pin {setup.pinned_by} --undo`"
        return State("blocked", f"the store lacks {node} at its pinned revision ({revision or 'none'}). {remedy}")

    def load(self, node: Node, seen_from: str) -> Manifest:
        state = self.seen_from(seen_from, node)
        if state.manifest is None:
            raise StoreError(f"{node} is {state.status}: {state.reason}")
        return state.manifest

    @cached_property
    def current(self) -> dict[Node, Manifest]:
        return {node: manifest for node in self.nodes if (manifest := self.state(node).manifest)}

    @property
    def behind(self) -> list[Node]:
        """Lists the nodes that are not current."""
        return [node for node in self.nodes if node not in self.current]

    @property
    def partitions_with_failed_gates(self) -> dict[str, Node]:
        """Returns the node that failed in each such partition. No reader shows any of that partition."""
        return {node.partition: node for node in self.nodes if any_failed(self.state(node).gates)}

    def whole(self, revision: str) -> Manifest | None:
        """Returns a revision's manifest, if the store holds it and all of its files."""
        manifest = self.project.revisions.find(revision)
        if manifest and all(file in self._files for file in manifest.files.values()):
            return manifest
        return None

    @cached_property
    def _files(self) -> dict[str, int]:
        return self.project.store.blobs()


class LastResults(States):
    """The states that a study's last run recorded. The tables, the report and `Results` all read these."""

    def __init__(self, project: Project, snapshot: Snapshot) -> None:
        super().__init__(project, snapshot.study, snapshot.pins)
        self.snapshot = snapshot
        self.nodes = [Node.named(name) for name in snapshot.states]

    def _find_state(self, node: Node) -> State:
        recorded = self.snapshot.states[str(node)]
        if recorded.revision is None:
            return State(recorded.status, recorded.reason, gates=recorded.gates)
        if manifest := self.whole(recorded.revision):
            return State("current", "", manifest.recipe, manifest, manifest.gates)
        return State("stale", DAMAGED)
