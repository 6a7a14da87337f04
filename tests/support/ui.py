"""Launch runs as the UI does, and read back what it would show."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress

import dagster as dg
import requests
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.loader import LoadingContextForTest

from ctxq_assets.graph.assets import study_assets
from ctxq_assets.graph.location import definitions
from ctxq_assets.graph.resources import resources
from ctxq_assets.graph.watching import show_current_revisions, watch_study
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.plan import Plan
from tests.support.ports import free_port, wait_for

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def materialize(instance, lab, selection, partition=None, **tags):
    project = lab.project
    return dg.materialize(
        study_assets(Plan(project)),
        selection=selection,
        instance=instance,
        resources=resources(project),
        tags=tags | ({"dagster/partition": partition} if partition else {}),
        run_config=QUIET,
        raise_on_error=False,
    )


def as_a_reexecution_of(result, monkeypatch):
    """Makes each later run a re-execution of this one."""
    real, lineage = (
        dg.DagsterInstance.create_run_for_job,
        {"parent_run_id": result.run_id, "root_run_id": result.run_id},
    )
    monkeypatch.setattr(dg.DagsterInstance, "create_run_for_job", lambda *a, **k: real(*a, **k | lineage))


def tick(instance, lab):
    """Runs the sensor once, and does with its result what the daemon would."""
    given = resources(lab.project)
    with dg.build_sensor_context(instance, resources={"study": given["study"]}) as context:
        result = watch_study(context)
    for event in result.asset_events:
        instance.report_runless_asset_event(event)
    if result.run_requests:
        show_current_revisions.execute_in_process(QUIET, instance, resources=given)
    return result


def page(instance, name):
    """Returns the metadata of a partition's last materialization."""
    node = Node.named(name)
    wanted = dg.AssetRecordsFilter(dg.AssetKey(node.asset), [node.partition] if node.partition else None)
    shown = instance.fetch_materializations(wanted, limit=1).records[0].asset_materialization.metadata
    return {key: value.value for key, value in shown.items()}


def unsynced(instance, lab):
    """Returns what Dagster's own resolver takes for stale."""
    graph = definitions(lab.project).resolve_asset_graph()
    resolver = CachingStaleStatusResolver(instance, graph, LoadingContextForTest(instance))
    nodes = [Node("study"), *Plan(lab.project).nodes]
    return {str(n) for n in nodes if resolver.get_status(dg.AssetKey(n.asset), n.partition or None).name == "STALE"}


def check_statuses(instance, lab):
    """Returns the status that Dagster gives each check of each partition, by `node gate`."""
    plan, statuses = Plan(lab.project), {}
    graph = definitions(plan.project).resolve_asset_graph()
    for asset in {plan.project.assets[node.asset] for node in plan.nodes}:
        partitions = graph.get(dg.AssetKey(asset.name)).partitions_def
        keys = [dg.AssetCheckKey(dg.AssetKey(asset.name), gate) for gate in asset.gates]
        for key, state in instance.event_log_storage.get_asset_check_state([(k, partitions) for k in keys]).items():
            for status, subset in state.subsets.items():
                for partition in subset.subset_value.get_partition_keys():
                    statuses[f"{asset.name}/{partition} {key.name}"] = status.name
    return statuses


class Client:
    """It sends the requests that the UI's buttons do."""

    def __init__(self, port):
        self.port = port

    def graphql(self, query, **variables):
        with requests.Session() as session:
            session.trust_env = False  # a proxy has no business with loopback
            url = f"http://127.0.0.1:{self.port}/graphql"
            return session.post(url, json={"query": query, "variables": variables}, timeout=120).json()["data"]

    def repository(self):
        listing = """{ repositoriesOrError { ... on RepositoryConnection { nodes {
            name location { name } } } } }"""
        with suppress(OSError, IndexError):
            return self.graphql(listing)["repositoriesOrError"]["nodes"][0]

    def launch(self, job):
        """Returns the id of a new run of a job."""
        launch = """mutation($p: ExecutionParams!) {
            launchRun(executionParams: $p) { ... on LaunchRunSuccess { run { id } } } }"""
        return self.graphql(launch, p={"selector": self._selector(jobName=job)})["launchRun"]["run"]["id"]

    def _selector(self, **name):
        found = self.repository()
        return {"repositoryName": found["name"], "repositoryLocationName": found["location"]["name"], **name}

    def start_schedule(self):
        self.graphql(
            "mutation($s: ScheduleSelector!) { startSchedule(scheduleSelector: $s) { __typename } }",
            s=self._selector(scheduleName="backfill"),
        )

    def backfill(self, assets):
        """Launches what "Materialize all" does."""
        launch = """mutation($params: LaunchBackfillParams!) {
            launchPartitionBackfill(backfillParams: $params) { ... on LaunchBackfillSuccess { backfillId } } }"""
        parameters = {"assetSelection": [{"path": [asset]} for asset in assets], "allPartitions": True}
        return self.graphql(launch, params=parameters)["launchPartitionBackfill"]["backfillId"]


@contextmanager
def serving(lab):
    server = Client(free_port())
    process = subprocess.Popen(lab.command("ui", "--port", str(server.port)), start_new_session=True)
    try:
        wait_for(server.repository)
        yield server
    finally:
        os.killpg(process.pid, signal.SIGTERM)
        process.wait(60)
