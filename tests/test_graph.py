import os
import signal
import subprocess
from pathlib import Path

import dagster as dg
import pytest
import yaml

from ctxq_assets.definitions import defs
from ctxq_assets.graph.instance import SETTINGS
from ctxq_assets.graph.location import definitions
from ctxq_assets.graph.schedule import backfill_schedule
from ctxq_assets.graph.web_server import graphql
from ctxq_assets.pipeline.plan import Plan
from ctxq_assets.pipeline.project import Project
from ctxq_assets.tasks import readout_task
from tests.support.ports import free_port, wait_for

ROOT = Path(__file__).parents[1]


def test_the_demos_definitions_load(monkeypatch, tmp_path):
    monkeypatch.setenv("CTXQ_HOME", str(tmp_path))
    dg.Definitions.validate_loadable(loaded := defs())
    assert loaded.resolve_schedule_def("backfill").default_status == dg.DefaultScheduleStatus.STOPPED
    assert loaded.resolve_assets_def("completions").op.pool == "gpu"
    assert yaml.safe_load((ROOT / "dagster.yaml").read_text()) == SETTINGS
    assert Project.open(home=tmp_path).study.genres["writing"].train_on == "facts"


def test_partition_mappings_are_exact(lab):
    fits = definitions(lab.with_transfer().project).resolve_assets_def("fits")

    def feeds(asset, key):
        return set(
            fits.get_partition_mapping(dg.AssetKey(asset)).downstream_partition_keys_by_upstream_partition_key[key]
        )

    assert feeds("feature_packs_mix", "mixed/chat") == {"mixed/chat", "mixed/tasks"}
    assert feeds("feature_packs_pool", "pooled/tasks") == {"pooled/tasks", "mixed/tasks"}


def test_the_schedule_leaves_a_crashed_recipe_alone_until_its_inputs_change(finished, monkeypatch):
    def fires():
        resources = definitions(finished.project).resources
        with dg.instance_for_test() as instance, dg.build_schedule_context(instance, resources=resources) as context:
            return isinstance(backfill_schedule("@daily", Plan(finished.project).nodes)(context), dg.RunRequest)

    monkeypatch.setattr("ctxq_assets.graph.schedule.behind", lambda _: [])
    assert not fires()
    finished.edit(rounds={"fixed": {"selection": 1}})
    assert fires()
    monkeypatch.setattr(readout_task, "_fit_layer", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        finished.build()
    assert not fires()
    finished.edit(rounds={"fixed": {"selection": 2}})
    assert fires()


def test_a_cron_tick_launches_a_backfill_that_completes_and_the_next_launches_nothing(finished, monkeypatch):
    finished.edit(schedule="* * * * *", rounds={"fixed": {"selection": 1}})
    monkeypatch.setenv("CTXQ_PORT", port := str(free_port()))
    server = subprocess.Popen(finished.command("ui", "--port", port), start_new_session=True)

    def schedule():
        listing = """{ repositoriesOrError { ... on RepositoryConnection { nodes {
            name location { name } schedules { scheduleState { ticks { status skipReason } } } } } } }"""
        try:
            return graphql(listing)["repositoriesOrError"]["nodes"][0]
        except (OSError, IndexError):
            return None

    try:
        found = wait_for(schedule)
        selector = {
            "repositoryName": found["name"],
            "repositoryLocationName": found["location"]["name"],
            "scheduleName": "backfill",
        }
        graphql("mutation($s: ScheduleSelector!) { startSchedule(scheduleSelector: $s) { __typename } }", s=selector)
        wait_for(lambda: "Nothing is missing" in str(schedule()), 420)
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait(60)
    with dg.DagsterInstance.from_config(str(finished.home / "dagster")) as instance:
        assert [backfill.status.name for backfill in instance.get_backfills()] == ["COMPLETED_SUCCESS"]
        assert set(instance.get_materialized_partitions(dg.AssetKey("fits"))) == {"fixed/chat"}
        shown = instance.get_latest_materialization_event(dg.AssetKey("fits")).asset_materialization.metadata
    assert shown["inputs"].value == finished.state("fits/fixed/chat").manifest.recipe.inputs
    assert set(finished.statuses().values()) == {"current"} and (finished.home / "report" / "index.html").exists()
