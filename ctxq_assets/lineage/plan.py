"""Compare what the study file asks for with what the store holds."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from ctxq_assets.lineage.attempts import INTERRUPTED, Attempt, Attempts
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.pins import read_pins
from ctxq_assets.lineage.project import Project
from ctxq_assets.lineage.records import Pin, read_study
from ctxq_assets.lineage.states import DAMAGED, State, States
from ctxq_assets.study.rounds import ROOT
from ctxq_resources.store.hashing import digest
from ctxq_resources.store.revisions import Recipe

SHOWN_CHANGES = 4


class Plan(States):
    def __init__(self, project: Project) -> None:
        super().__init__(project, project.study, read_pins(project))
        self.record = read_study(project.store, project.study_id)
        self.nodes = [
            node
            for asset in project.assets.values()
            for setup in self.setups.values()
            for node in asset.nodes(setup.study, setup.round)
        ]
        self._aims: dict[Node, str] = {}

    def inputs(self, node: Node) -> list[Node]:
        setup = self.setups[node.round]
        return self.project.assets[node.asset].inputs(node, setup.study, setup.round)

    def live_inputs(self, node: Node) -> list[Node]:
        """Lists the inputs that no pin has frozen."""
        frozen_rounds = self.setups[node.round].frozen_rounds
        return [source for source in self.inputs(node) if source.round not in frozen_rounds]

    def needed_for(self, wanted: Iterable[Node]) -> list[Node]:
        """Lists these nodes and all that they need, in the order in which to build them."""
        needed = set(wanted)
        for node in reversed(self.nodes):
            if node in needed:
                needed.update(self.live_inputs(node))
        return [node for node in self.nodes if node in needed]

    def aim(self, node: Node) -> str:
        """Returns a name for what the study asks of a node, which is known before its inputs are built.

        One job can serve, and fail, partitions that have no recipe yet. So attempts are kept by aim.
        """
        if node not in self._aims:
            inputs = {str(source): self._aim_as_input(source, node.round) for source in self.inputs(node)}
            self._aims[node] = self._recipe(node, inputs).key
        return self._aims[node]

    def _aim_as_input(self, node: Node, reader: str) -> str:
        setup = self.setups[reader]
        if node.round in setup.frozen_rounds or node not in self.nodes:
            return digest(setup.frozen.get(str(node)))
        manifest = self.state(node).manifest
        # A file that is saved anew with the same rows has another fingerprint, and asks for nothing new.
        if manifest and self.project.assets[node.asset].sources(node, self.project):
            return manifest.revision
        return self.aim(node)

    def attempt(self, node: Node) -> Attempt | None:
        return self._attempts.get(self.aim(node)) if self._attempts else None

    def pin(self, name: str) -> Pin:
        """Returns the pin that would freeze a round's ancestry as it is now."""
        setup = self.setups[name]
        ancestry = [
            node
            for ancestor in setup.round.ancestry[:-1]
            for asset in self.project.assets.values()
            for node in asset.nodes(setup.study, ancestor)
        ]
        # A compared model's ancestry begins with what it takes from the first model's root round.
        ancestry += [source for node in ancestry for source in self.inputs(node) if source.round == ROOT]
        revisions = {str(node): self.load(node, name).revision for node in ancestry}
        return Pin(revisions=revisions, study=setup.study_to_pin())

    @cached_property
    def _attempts(self) -> dict[str, Attempt]:
        return Attempts(self.project.store).all()

    def _recipe(self, node: Node, inputs: dict[str, str]) -> Recipe:
        asset, setup = self.project.assets[node.asset], self.setups[node.round]
        settings = asset.settings(node, setup.study, setup.round)
        plain_settings = settings.model_dump(mode="json") if settings else {}
        return Recipe(
            node.asset, node.partition, asset.version, plain_settings, inputs, asset.sources(node, self.project)
        )

    def _find_state(self, node: Node) -> State:
        inputs = {str(source): self.seen_from(node.round, source) for source in self.inputs(node)}
        for name, state in inputs.items():
            if state.status == "failed":
                return State("blocked", f"{name} failed")
            if state.status == "blocked":
                return State("blocked", state.reason)
        read = {name: state.manifest.revision for name, state in inputs.items() if state.manifest}
        recipe = self._recipe(node, read) if len(read) == len(inputs) else None
        revision = self.project.revisions.made_by(recipe) if recipe else None
        if revision and (manifest := self.whole(revision)):
            return State("current", "", recipe, manifest, manifest.gates)
        attempt = self.attempt(node)
        if attempt and attempt.outcome != "prepared":
            return self._attempted(attempt, recipe)
        if revision:
            return State("stale", DAMAGED, recipe)
        before = self._last_recipe(node)
        if recipe is None:
            return State("stale" if before else "missing", _waiting_for(inputs))
        if before is None:
            return State("missing", "it has never been built", recipe)
        return State("stale", _changes(before, recipe), recipe)

    def _attempted(self, attempt: Attempt, recipe: Recipe | None) -> State:
        if attempt.outcome == "failed":
            return State("failed", attempt.reason, recipe, gates=attempt.gates, since=attempt.time)
        home = self.project.home
        if attempt.outcome == "running" and (home.held or home.busy):
            return State("running", "it is being built", recipe)
        return State("interrupted", INTERRUPTED, recipe, since=attempt.time)

    def _last_recipe(self, node: Node) -> Recipe | None:
        built = self.record.latest.get(str(node))
        manifest = self.project.revisions.find(built.revision) if built else None
        return replace(manifest.recipe, sources=built.sources) if built and manifest else None


def _waiting_for(inputs: Mapping[str, State]) -> str:
    """Names the first cause, however far upstream it lies."""
    name, state = next((name, state) for name, state in inputs.items() if not state.manifest)
    if state.recipe is None and state.status in ("missing", "stale"):
        return state.reason
    return f"it waits for {name} ({state.reason})"


def _changes(before: Recipe, now: Recipe) -> str:
    changed = [f"`{key}`" for key in _differing(before.settings, now.settings)]
    changed += _differing(before.sources, now.sources)
    changed += _differing(before.inputs, now.inputs)
    if before.version != now.version:
        changed = ["ctxq's method for it"]
    if not changed:
        return "its record is missing"
    return f"{', '.join(changed[:SHOWN_CHANGES])} changed"


def _differing(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [key for key in {**new, **old} if old.get(key) != new.get(key)]
