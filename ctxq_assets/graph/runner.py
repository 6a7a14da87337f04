"""Build many partitions in order within one Dagster step, and record each. It needs no daemon and no web server."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import dagster as dg

from ctxq_assets.assets.views import VIEWS
from ctxq_assets.graph.edges import STUDY
from ctxq_assets.graph.headway import Headway, Voice, stage_of
from ctxq_assets.graph.launch import PARTITION_TAG, SCHEDULE_TAG, SENSOR_TAG, STARTED_BY_TAG, Launch
from ctxq_assets.graph.pages import partition_page, view_page, whole_study_page
from ctxq_assets.graph.reporter import Context, Reporter
from ctxq_assets.graph.resources import SettledStudy, resources
from ctxq_assets.graph.shown import is_misshown
from ctxq_assets.lineage.build import Built, build
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.plan import Plan
from ctxq_assets.lineage.recording import last_results, record_later_edits, record_results
from ctxq_resources.errors import CtxqError
from ctxq_resources.gates import GateFailed
from ctxq_resources.progress import listening

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@dataclass(frozen=True)
class Runner:
    """Whoever calls its methods holds the home's lock."""

    context: Context
    launch: Launch
    voice: Voice
    define_assets: Callable[[], Sequence[dg.AssetsDefinition | dg.AssetSpec]]  # only a failure needs it called

    def build(self, nodes: Sequence[Node]) -> list[Exception]:
        """Builds those that are not current, shows any that Dagster has wrong, and returns the failures.

        A failed gate stops what depends on it. Any other failure would only repeat, so it stops the run.
        """
        project, began = self.launch.project, time.time()
        failures: list[Exception] = []
        plan = Plan(project)
        for stage, in_stage in groupby(nodes, lambda node: stage_of(project, node)):
            started, count = time.monotonic(), 0
            self._headway.expect(plan, self.launch.run.scope)
            for node in in_stage:
                state = plan.state(node)
                if state.manifest:
                    self.show(plan, node)
                    continue
                # One that a shared job has just failed goes on too, so that its page shows the failure.
                if state.recipe is None or not (self.launch.run.may_try(state) or state.since >= began):
                    continue
                try:
                    self._build_one(node)
                    count += 1
                except Exception as error:
                    failures.append(error)
                    self._show_failure(node)
                    if not isinstance(error, GateFailed):
                        return failures
                plan = Plan(project)
            if count:
                partitions = "1 partition" if count == 1 else f"{count} partitions"
                self.voice.say(f"{stage}: {partitions} built in {time.monotonic() - started:.1f} s")
        return failures

    def finish(self) -> list[Exception]:
        """Records the results and brings the views up to them, and returns any failure."""
        project = self.launch.project
        self._headway.left.clear()
        try:
            record_results(Plan(project))
            record_later_edits(project)
            results = last_results(project)
            if results is None:
                return []
            for view in VIEWS:
                started, node = time.monotonic(), Node(view.name)
                with listening(self._headway.hear):
                    rebuilt = view.refresh(results)
                if rebuilt or self.reporter.history[node].version != view.stamp(results):
                    self.reporter.report(node, view.stamp(results), view_page(view, results, rebuilt))
                if rebuilt:
                    self.voice.say(f"{view.name}: built in {time.monotonic() - started:.1f} s")
        except CtxqError as error:
            return [error]
        return []

    def show(self, plan: Plan, node: Node) -> None:
        """Reports a current partition as reused, if Dagster shows anything else of it."""
        if is_misshown(self.reporter.history, plan, node):
            self._report(node, Built(plan.load(node, node.round), reused=True))

    def show_whole_study(self) -> None:
        """Reports the asset `study` as materialized, if nothing is left for it to do."""
        plan = Plan(self.launch.project)
        if not plan.behind and is_misshown(self.reporter.history, plan, Node(STUDY)):
            self.reporter.report(Node(STUDY), self.context.run.run_id, whole_study_page(plan))

    def show_gates(self, node: Node) -> None:
        """Reports a partition's gates as they stand, in a run that builds nothing."""
        if self.launch.project.assets[node.asset].gates:
            self._run_apart(dg.AssetSelection.checks_for_assets(node.asset), node)

    @cached_property
    def reporter(self) -> Reporter:
        return Reporter(self.context, Plan(self.launch.project), outside_the_run=self.launch.backfill is not None)

    @cached_property
    def _headway(self) -> Headway:
        return Headway(self.launch.project, self.voice)

    @cached_property
    def _assets(self) -> Sequence[dg.AssetsDefinition | dg.AssetSpec]:
        return self.define_assets()

    def _build_one(self, node: Node) -> None:
        self._headway.begin(node)
        try:
            with listening(self._headway.hear):
                built = build(self.launch.project, node, self.launch.run)
        finally:
            self._headway.end()
        self._report(node, built)

    def _report(self, node: Node, built: Built) -> None:
        page = partition_page(built, self.reporter.plan.setups[node.round])
        self.reporter.report(node, built.manifest.revision, page, built.manifest.gates)

    def _show_failure(self, node: Node) -> None:
        """Dagster shows a partition as failed only if a run of its own has failed. That run tries nothing again."""
        self.voice.say(f"{node}: failed")
        with suppress(Exception):
            self._run_apart(dg.AssetSelection.assets(node.asset), node)

    def _run_apart(self, selection: dg.AssetSelection, node: Node) -> None:
        """The partition goes by its tag, since Dagster takes no `partition_key` for a selection of checks alone."""
        run = self.context.run
        tags = {key: value for key, value in run.tags.items() if key in (SCHEDULE_TAG, SENSOR_TAG)}
        tags |= {STARTED_BY_TAG: run.run_id, "ctxq/asset": node.asset}  # the list of runs would name no asset
        if node.partition:
            tags[PARTITION_TAG] = node.partition
        tried_already = replace(self.launch.run, retries_before=0)
        study = SettledStudy(Launch(self.launch.project, tried_already, by_runner=True))
        dg.materialize(
            self._assets,
            selection=selection,
            instance=self.context.instance,
            resources=resources(self.launch.project) | {"study": study},
            tags=tags,
            run_config=QUIET,
        )
