"""Materialize partitions in order, as recorded Dagster runs in this process. It needs no daemon and no web server."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import dagster as dg

from ctxq_assets.assets.views import VIEWS
from ctxq_assets.graph.launch import PARTITION_TAG, Launch
from ctxq_assets.graph.resources import SettledStudy, resources
from ctxq_assets.graph.shown import Shown, first_version
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.plan import Plan
from ctxq_assets.lineage.recording import last_results, record_later_edits, record_results
from ctxq_resources.errors import CtxqError
from ctxq_resources.gates import GateFailed

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@dataclass(frozen=True)
class Runner:
    define_assets: Callable[[], Sequence[dg.AssetsDefinition | dg.AssetSpec]]  # few steps ever need it called
    launch: Launch
    instance: dg.DagsterInstance
    tags: Mapping[str, str]
    say: Callable[[str], object]

    def build(self, nodes: Sequence[Node]) -> list[Exception]:
        """Builds those that are not current, and returns the failures. The caller holds the lock.

        A failed gate stops what depends on it. Any other failure would only repeat, so it stops the run.
        """
        project, run, began = self.launch.project, self.launch.run, time.time()
        failures: list[Exception] = []
        for node in nodes:
            state, started = Plan(project).state(node), time.monotonic()
            # One that a shared job has just failed gets a run too, so that its page shows the failure.
            if state.recipe is None or not (run.may_try(state) or state.since >= began):
                continue
            try:
                self.materialize(node)
                self.say(f"{node}: built in {time.monotonic() - started:.1f} s")
            except Exception as error:
                self.say(f"{node}: failed")
                failures.append(error)
                if not isinstance(error, GateFailed):
                    break
        return failures

    def finish(self) -> list[Exception]:
        """Records the results and brings the views up to them, and returns any failure. The caller holds the lock."""
        project = self.launch.project
        try:
            record_results(Plan(project))
            record_later_edits(project)
            for view in VIEWS:
                results, started = last_results(project), time.monotonic()
                if results and view.is_behind(results):
                    self.materialize(Node(view.name))
                    self.say(f"{view.name}: built in {time.monotonic() - started:.1f} s")
        except CtxqError as error:
            return [error]
        return []

    def materialize(self, node: Node) -> None:
        """Raises whatever the step raised."""
        if node.asset not in [view.name for view in VIEWS]:
            for event in first_version(node, Shown.of(self.instance, node)):
                self.instance.report_runless_asset_event(event)
        self._execute(dg.AssetSelection.assets(node.asset), node)

    def show_gates(self, node: Node) -> None:
        """Reports a partition's gates as they stand, and builds nothing."""
        if self.launch.project.assets[node.asset].gates:
            self._execute(dg.AssetSelection.checks_for_assets(node.asset), node)

    @cached_property
    def _assets(self) -> Sequence[dg.AssetsDefinition | dg.AssetSpec]:
        return self.define_assets()

    def _execute(self, selection: dg.AssetSelection, node: Node) -> None:
        """The partition goes by its tag, since Dagster takes no `partition_key` for a selection of checks alone."""
        study = SettledStudy(replace(self.launch, by_runner=True))
        tags = {**self.tags, "ctxq/asset": node.asset}  # the list of runs would otherwise name no asset
        if node.partition:
            tags[PARTITION_TAG] = node.partition
        try:
            dg.materialize(
                self._assets,
                selection=selection,
                instance=self.instance,
                resources=resources(self.launch.project) | {"study": study},
                tags=tags,
                run_config=QUIET,
            )
        except dg.Failure as failure:
            raise failure.__cause__ or failure from None
