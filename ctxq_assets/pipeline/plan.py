"""The state of every partition, and the one loader: a revision is handed out only if it is current or pinned."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from ctxq_assets.pipeline import wiring
from ctxq_assets.pipeline.pins import Pin, read_pins
from ctxq_assets.pipeline.project import Project
from ctxq_assets.pipeline.wiring import ASSETS, INPUT_ASSETS, VERSIONS, Node
from ctxq_assets.study.rounds import Round, resolve_rounds
from ctxq_assets.study.schema import Study
from ctxq_resources.errors import InputError, StoreError
from ctxq_resources.gates import Gate
from ctxq_resources.store.revisions import Failure, Manifest, Recipe

Status = Literal["current", "missing", "stale", "failed", "blocked"]


@dataclass(frozen=True)
class State:
    status: Status
    reason: str = ""
    recipe: Recipe | None = None  # known once every input is current
    manifest: Manifest | None = None
    gates: list[Gate] = field(default_factory=list)

    @property
    def pending(self) -> bool:
        return self.status in ("missing", "stale")


@dataclass(frozen=True)
class View:
    """The study as one round sees it: through its own pin, or its nearest pinned ancestor's."""

    study: Study
    round: Round
    pinned: dict[str, str] = field(default_factory=dict)
    pinned_round: str | None = None


class Plan:
    """A snapshot: make a new one after the store changes. A failure from before `retry_before` counts as stale."""

    def __init__(self, project: Project, retry_before: float = 0) -> None:
        self.project, self.pins, self.retry_before = project, read_pins(project), retry_before
        self.views = {name: self._view(round_) for name, round_ in resolve_rounds(project.study).items()}
        nodes = (node for view in self.views.values() for node in wiring.owned(view.study, view.round))
        self.nodes = sorted(nodes, key=lambda node: ASSETS.index(node.asset))
        self._states: dict[Node, State] = {}

    def _view(self, round_: Round) -> View:
        live, names = self.project.study, [ancestor.name for ancestor in round_.ancestry]
        holder = next((name for name in reversed(names) if name in self.pins), None)
        if holder is None:
            return View(live, round_)
        pin = self.pins[holder]
        free = {name: live.rounds[name] for name in names[names.index(holder) :] if name in live.rounds}
        study = pin.study.model_copy(update={"rounds": pin.study.rounds | free})
        try:
            return View(study, resolve_rounds(study)[round_.name], pin.revisions, holder)
        except InputError as error:
            raise InputError(
                f"`{round_.name}` no longer fits its pin ({error}). See `ctxq pin {holder} --undo`"
            ) from None

    @cached_property
    def _files(self) -> dict[str, int]:
        return self.project.store.blobs()

    def _whole(self, revision: str) -> Manifest | None:
        manifest = self.project.revisions.find(revision)
        return manifest if manifest and all(file in self._files for file in manifest.files.values()) else None

    def inputs(self, node: Node) -> list[Node]:
        view = self.views[node.round]
        return wiring.inputs(node, view.study, view.round)

    def settings(self, node: Node) -> dict:
        view = self.views[node.round]
        return wiring.settings(node, view.study, view.round)

    def seen_from(self, round_: str, node: Node) -> State:
        view = self.views[round_]
        frozen = view.pinned_round and node.round in [r.name for r in self.views[view.pinned_round].round.ancestry[:-1]]
        if not frozen:
            return self.state(node)
        if str(node) in view.pinned and (manifest := self._whole(view.pinned[str(node)])):
            return State("current", manifest=manifest)
        return State(
            "blocked",
            f"the store lacks {node} at its pinned revision ({view.pinned.get(str(node), 'none')}). "
            f"Restore it, or run `ctxq pin {view.pinned_round} --undo`",
        )

    def load(self, node: Node, seen_from: str | None = None) -> Manifest:
        state = self.seen_from(seen_from or node.round, node)
        if state.manifest is None:
            raise StoreError(f"{node} is {state.status}: {state.reason}")
        return state.manifest

    def state(self, node: Node) -> State:
        if node not in self._states:
            self._states[node] = (
                self._state(node) if node in self.nodes else State("blocked", f"the study has no {node}")
            )
        return self._states[node]

    def _state(self, node: Node) -> State:
        revisions = self.project.revisions
        inputs = {str(source): self.seen_from(node.round, source) for source in self.inputs(node)}
        for name, state in inputs.items():
            if state.status in ("failed", "blocked"):
                return State("blocked", f"{name} failed" if state.status == "failed" else state.reason)
        if waiting := [name for name, state in inputs.items() if not state.manifest]:
            return State("stale" if revisions.latest(str(node)) else "missing", f"it waits for {waiting[0]}")
        read = {name: state.manifest.revision for name, state in inputs.items() if state.manifest}
        sources = self.project.sources if node.asset in INPUT_ASSETS else {}
        recipe = Recipe(node.asset, node.partition, VERSIONS[node.asset], self.settings(node), read, sources)
        outcome = revisions.outcome(recipe)
        if isinstance(outcome, Failure):
            return State(
                "stale" if outcome.time < self.retry_before else "failed", outcome.reason, recipe, gates=outcome.gates
            )
        if outcome:
            if manifest := self._whole(outcome):
                return State("current", "", recipe, manifest, manifest.gates)
            return State("stale", "one of its files is missing or corrupt", recipe)
        before = revisions.latest(str(node))
        return (
            State("stale", _changes(before, recipe), recipe)
            if before
            else State("missing", "it has never been built", recipe)
        )

    def needed_for(self, wanted: list[Node]) -> list[Node]:
        """These and their unpinned inputs, in the order to build them."""
        needed = set(wanted)
        for node in reversed(self.nodes):
            if node in needed:
                needed.update(
                    source for source in self.inputs(node) if str(source) not in self.views[node.round].pinned
                )
        return [node for node in self.nodes if node in needed]

    def pin(self, name: str) -> Pin:
        """What `name`'s ancestry is now."""
        view = self.views[name]
        ancestors = view.round.ancestry[:-1]
        nodes = (node for ancestor in ancestors for node in wiring.owned(view.study, ancestor))
        kept = view.study.model_dump(exclude_unset=True, exclude={"gce", "store", "schedule"})
        kept["rounds"] = {r.name: kept["rounds"][r.name] for r in ancestors if r.name in view.study.rounds}
        # Defaults are written out, so that a later release's defaults cannot move a pin.
        kept |= view.study.model_dump(include={"generation", "readout", "seed", "regeneration"})
        return Pin(revisions={str(node): self.load(node, name).revision for node in nodes}, study=Study(**kept))


def _changes(before: Recipe, now: Recipe) -> str:
    def differing(old: dict, new: dict) -> list[str]:
        return [key for key in new | old if old.get(key) != new.get(key)]

    changed = [f"`{key}`" for key in differing(before.settings, now.settings)] + differing(before.sources, now.sources)
    changed += differing(before.inputs, now.inputs) + ["ctxq's method for it"] * (before.version != now.version)
    return f"{', '.join(changed[:4])} changed" if changed else "its record is missing"
