"""Tell Dagster of partitions from a step that is not their own, so that one run can build and record a whole study.

A run for each partition would cost more than most partitions do. The events are those that the partition's own step
gives: a materialization with its data version and its inputs' versions, and a result for each gate.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg

from ctxq_assets.graph.checks import check_evaluations
from ctxq_assets.graph.edges import STUDY_FILE, parents
from ctxq_assets.graph.shown import DATA_VERSION_TAG, POINTER_TAG, History, first_version
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.plan import Plan
from ctxq_resources.gates import Gate

Context = dg.AssetExecutionContext | dg.OpExecutionContext
CODE_VERSION_TAG, INPUT_VERSION_TAG = "dagster/code_version", "dagster/input_data_version"
OWN_VERSION_TAG = "dagster/data_version_is_user_provided"


class Reporter:
    def __init__(self, context: Context, plan: Plan, outside_the_run: bool = False) -> None:
        """`outside_the_run` keeps the materializations from the run's backfill, which would act on them."""
        self.context, self.plan, self.outside_the_run = context, plan, outside_the_run
        self.history = History(context.instance)

    def report(self, node: Node, version: str, page: Mapping[str, Any], gates: Sequence[Gate] = ()) -> None:
        """Records that a node has been materialized at a version, and how its gates went."""
        tags = {DATA_VERSION_TAG: version, OWN_VERSION_TAG: "true", **self._provenance(node)}
        event = dg.AssetMaterialization(node.asset, partition=node.partition or None, metadata=page, tags=tags)
        if self.outside_the_run:
            self.context.instance.report_runless_asset_event(event)
        else:
            self.context.log_event(event)
        self.history.forget(node)
        if gates and (materialized := self.history[node].materialized):
            for evaluation in check_evaluations(self.plan.project.assets[node.asset], node, gates, materialized):
                self.context.log_event(evaluation)  # type: ignore[arg-type]

    def _provenance(self, node: Node) -> dict[str, str]:
        """Returns the tags from which Dagster later tells whether the node is unsynced."""
        asset = self.plan.project.assets.get(node.asset)
        tags = {CODE_VERSION_TAG: str(asset.version) if asset else self.context.run.run_id}
        for name, sources in parents(self.plan, node).items():
            if name == STUDY_FILE:
                version, position = self._slice(node)
            else:
                latest = max((self.history[source] for source in sources), key=lambda shown: shown.position)
                version, position = latest.version, latest.position
            tags[f"{INPUT_VERSION_TAG}/{name}"] = version or "NULL"
            tags[f"{POINTER_TAG}/{name}"] = str(position or "NULL")
        return tags

    def _slice(self, node: Node) -> tuple[str | None, int]:
        """Returns the version of the node's slice of the study file, and where that stands among all events."""
        self.history.forget(node)  # the sensor may have given it a new version since it was last read
        for event in first_version(node, self.history[node]):
            self.context.instance.report_runless_asset_event(event)
            self.history.forget(node)
        shown = self.history[node]
        return shown.slice_version, shown.flagged.storage_id if shown.flagged else 0
