"""What Dagster shows of each partition, and where that is no longer true."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import dagster as dg

from ctxq_assets.graph.edges import STUDY, STUDY_FILE
from ctxq_assets.graph.pages import REVISION, STATE
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.plan import Plan

DATA_VERSION_TAG, POINTER_TAG = "dagster/data_version", "dagster/input_event_pointer"


@dataclass(frozen=True)
class Shown:
    """The latest events about one node. Each is read when it is first needed, and not again."""

    instance: dg.DagsterInstance
    node: Node

    @cached_property
    def materialized(self) -> dg.EventLogRecord | None:
        return _first(self.instance.fetch_materializations(self._own_events, limit=1))

    @cached_property
    def flagged(self) -> dg.EventLogRecord | None:
        """Returns the event that gave its slice of the study file its present version."""
        its_slice = dg.AssetRecordsFilter(dg.AssetKey(STUDY_FILE), [str(self.node)])
        return _first(self.instance.fetch_observations(its_slice, limit=1))

    @cached_property
    def explained(self) -> dg.EventLogRecord | None:
        """Returns the last observation of the node itself, which says why it is behind."""
        return _first(self.instance.fetch_observations(self._own_events, limit=1))

    @property
    def _own_events(self) -> dg.AssetRecordsFilter:
        return dg.AssetRecordsFilter(
            dg.AssetKey(self.node.asset), [self.node.partition] if self.node.partition else None
        )

    def tag(self, key: str) -> str | None:
        """Returns a tag of its last materialization."""
        event = self.materialized.asset_materialization if self.materialized else None
        return (event.tags or {}).get(key) if event else None

    def entry(self, key: str) -> object:
        """Returns an entry of its last materialization's page."""
        return _metadata(self.materialized, key)

    @property
    def version(self) -> str | None:
        return self.tag(DATA_VERSION_TAG)

    @property
    def position(self) -> int:
        """Returns where its materialization stands among all events, or 0 if it has none."""
        return self.materialized.storage_id if self.materialized else 0

    @property
    def slice_version(self) -> str | None:
        observation = self.flagged.asset_observation if self.flagged else None
        return (observation.tags or {}).get(DATA_VERSION_TAG) if observation else None

    @property
    def unseen_version(self) -> str:
        """Returns a version of its slice that its last materialization cannot have seen."""
        return f"after-{self.position}"

    @property
    def is_flagged(self) -> bool:
        return self.slice_version == self.unseen_version

    @property
    def has_seen_its_slice(self) -> bool:
        """A step reads its inputs' versions as it starts, so a flag raised while it ran still counts against it."""
        seen = self.tag(f"{POINTER_TAG}/{STUDY_FILE}") or ""
        return self.flagged is None or (seen.isdigit() and int(seen) >= self.flagged.storage_id)

    @property
    def state(self) -> object:
        """Returns what its page says is amiss with it, if anything."""
        is_newer = self.explained is not None and self.explained.storage_id > self.position
        return _metadata(self.explained, STATE) if is_newer else None

    @property
    def slice_state(self) -> object:
        return _metadata(self.flagged, STATE)


class History(dict[Node, Shown]):
    """What Dagster shows, by node."""

    def __init__(self, instance: dg.DagsterInstance) -> None:
        self.instance = instance

    def __missing__(self, node: Node) -> Shown:
        return self.setdefault(node, Shown(self.instance, node))

    def forget(self, node: Node) -> None:
        """Has a node's events read afresh."""
        self.pop(node, None)


def observe_slice(node: Node, version: str, page: Mapping[str, Any] | None = None) -> dg.AssetObservation:
    return dg.AssetObservation(STUDY_FILE, partition=str(node), metadata=page, tags={DATA_VERSION_TAG: version})


def first_version(node: Node, shown: Shown) -> list[dg.AssetObservation]:
    """Dagster notices a slice's new version only if a materialization has seen an earlier one."""
    return [] if shown.flagged else [observe_slice(node, shown.unseen_version)]


def is_misshown(history: History, plan: Plan, node: Node) -> bool:
    """Says whether Dagster shows a current node as missing, as unsynced, or at another revision."""
    own = history[node]
    if node.asset == STUDY:
        return own.is_flagged or not own.materialized
    manifest = plan.load(node, node.round)
    if own.entry(REVISION) != manifest.revision or own.state or own.is_flagged or not own.has_seen_its_slice:
        return True
    # Dagster knows of no pins, and takes a pinned round for unsynced once its parent moves on.
    return any(
        history[source].entry(REVISION) != manifest.recipe.inputs[str(source)]
        and history[source].position > own.position
        for source in plan.inputs(node)
        if source in plan.nodes
    )


def any_misshown(history: History, plan: Plan) -> bool:
    nodes = list(plan.current) if plan.behind else [*plan.nodes, Node(STUDY)]
    return any(is_misshown(history, plan, node) for node in nodes)


def _first(found: dg.EventRecordsResult) -> dg.EventLogRecord | None:
    return next(iter(found.records), None)


def _metadata(record: dg.EventLogRecord | None, key: str) -> object:
    event = (record.asset_materialization or record.asset_observation) if record else None
    return event.metadata[key].value if event and key in event.metadata else None
