"""What Dagster shows of each partition, and where that is no longer true."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import dagster as dg

from ctxq_assets.graph.edges import STUDY, STUDY_FILE
from ctxq_assets.graph.pages import REVISION, STATE
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.plan import Plan

DATA_VERSION_TAG = "dagster/data_version"


@dataclass(frozen=True)
class Shown:
    """The latest events about one node."""

    materialized: dg.EventLogRecord | None
    flagged: dg.EventLogRecord | None  # a new version of its slice of the study file
    explained: dg.EventLogRecord | None  # an observation of the node itself, which says why it is behind

    @classmethod
    def of(cls, instance: dg.DagsterInstance, node: Node) -> "Shown":
        own = dg.AssetRecordsFilter(dg.AssetKey(node.asset), [node.partition] if node.partition else None)
        its_slice = dg.AssetRecordsFilter(dg.AssetKey(STUDY_FILE), [str(node)])
        found = (
            instance.fetch_materializations(own, limit=1),
            instance.fetch_observations(its_slice, limit=1),
            instance.fetch_observations(own, limit=1),
        )
        return cls(*(next(iter(result.records), None) for result in found))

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
    def revision(self) -> object:
        return _metadata(self.materialized, REVISION)

    @property
    def state(self) -> object:
        """Returns what its page says is amiss with it, if anything."""
        is_newer = self.explained is not None and self.explained.storage_id > self.position
        return _metadata(self.explained, STATE) if is_newer else None

    @property
    def slice_state(self) -> object:
        return _metadata(self.flagged, STATE)


def observe_slice(node: Node, version: str, page: Mapping[str, Any] | None = None) -> dg.AssetObservation:
    return dg.AssetObservation(STUDY_FILE, partition=str(node), metadata=page, tags={DATA_VERSION_TAG: version})


def first_version(node: Node, shown: Shown) -> list[dg.AssetObservation]:
    """Dagster notices a slice's new version only if a materialization has seen an earlier one."""
    return [] if shown.flagged else [observe_slice(node, shown.unseen_version)]


def misshown(instance: dg.DagsterInstance, plan: Plan) -> list[Node]:
    """Lists the current nodes that Dagster shows as missing, as unsynced, or at another revision."""
    shown = {node: Shown.of(instance, node) for node in plan.nodes}
    wrong = []
    for node, manifest in plan.current.items():
        own = shown[node]
        # Dagster knows of no pins, and takes a pinned round for unsynced once its parent moves on.
        overtaken = any(
            shown[source].position > own.position and shown[source].revision != manifest.recipe.inputs[str(source)]
            for source in plan.inputs(node)
            if source in shown
        )
        if own.revision != manifest.revision or own.state or overtaken or _flagged_since_its_run_began(instance, own):
            wrong.append(node)
    whole = Shown.of(instance, Node(STUDY))
    if not plan.behind and (whole.is_flagged or not whole.materialized):
        wrong.append(Node(STUDY))
    return wrong


def _flagged_since_its_run_began(instance: dg.DagsterInstance, shown: Shown) -> bool:
    """A step reads its inputs' versions as it starts, so a flag raised after that still counts against it."""
    if not (shown.flagged and shown.materialized):
        return False
    run = instance.get_run_record_by_id(shown.materialized.run_id)
    return shown.is_flagged or bool(run and run.start_time and shown.flagged.timestamp > run.start_time)


def _metadata(record: dg.EventLogRecord | None, key: str) -> object:
    event = (record.asset_materialization or record.asset_observation) if record else None
    return event.metadata[key].value if event and key in event.metadata else None
