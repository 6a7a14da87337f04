"""The definitions, and what the UI shows of edits and of runs that do not finish."""

import subprocess
import sys
from pathlib import Path

import dagster as dg
import yaml

from ctxq_assets.catalogue import open_project
from ctxq_assets.commands.upkeep import pin
from ctxq_assets.definitions import defs
from ctxq_assets.graph.instance import SETTINGS, open_instance
from ctxq_assets.graph.launch import BACKFILL_TAG, SCHEDULE_TAG
from ctxq_assets.graph.location import definitions
from ctxq_assets.graph.schedule import backfill_schedule
from ctxq_assets.lineage.plan import Plan
from ctxq_assets.tasks import readout_task
from tests.support.lab import TOPICS
from tests.support.ports import wait_for
from tests.support.ui import as_a_reexecution_of, check_statuses, materialize, page, serving, tick, unsynced

ROOT = Path(__file__).parents[1]
READOUT = {
    f"{asset}/{name}/chat"
    for asset in ("fits", "nulls", "contrasts", "maps", "traits")
    for name in ("parent", "pooled", "mixed")
}


def why(instance, asset, partition):
    found = instance.fetch_observations(dg.AssetRecordsFilter(dg.AssetKey(asset), partition and [partition]), limit=1)
    return found.records[0].asset_observation.metadata["state"].value


def materialized_by(instance, runs):
    events = (entry for run in runs for entry in instance.all_logs(run.run_id) if entry.asset_materialization)
    made = (entry.asset_materialization for entry in events)
    return {f"{one.asset_key.path[0]}/{one.partition or ''}".rstrip("/") for one in made}


def schedule_fires(instance, lab):
    with dg.build_schedule_context(
        instance, resources={"study": definitions(lab.project).resources["study"]}
    ) as context:
        return isinstance(backfill_schedule("@daily")(context), dg.RunRequest)


def test_the_demos_definitions_load(monkeypatch, tmp_path):
    monkeypatch.setenv("CTXQ_HOME", str(tmp_path))
    dg.Definitions.validate_loadable(loaded := defs())
    assert loaded.resolve_schedule_def("backfill").default_status == dg.DefaultScheduleStatus.STOPPED
    assert loaded.resolve_sensor_def("watch_study").default_status == dg.DefaultSensorStatus.RUNNING
    assert loaded.resolve_assets_def("completions").op.pool == "gpu"
    assert yaml.safe_load((ROOT / "dagster.yaml").read_text()) == SETTINGS
    assert "facts" in open_project(home=tmp_path).study.genres


def test_edges_and_partition_mappings_are_exact(lab):
    loaded = definitions(lab.with_transfer().project)

    def feeds(asset, key):
        mapping = loaded.resolve_assets_def("fits").get_partition_mapping(dg.AssetKey(asset))
        return set(mapping.downstream_partition_keys_by_upstream_partition_key[key])

    assert feeds("feature_packs_mix", "mixed/chat") == {"mixed/chat", "mixed/tasks"}
    assert feeds("feature_packs_pool", "pooled/tasks") == {"pooled/tasks", "mixed/tasks"}
    parents = loaded.resolve_asset_graph().get(dg.AssetKey("feature_packs_last")).parent_keys
    assert {key.path[0] for key in parents} == {"study_file", "prompts"}


def test_an_edit_is_shown_rebuilt_by_one_action_and_undone(finished, instance, one_figure):
    tick(instance, finished)
    first = page(instance, "fits/parent/chat")
    assert not unsynced(instance, finished) and first["work"] == "reused"
    assert not tick(instance, finished).run_requests

    finished.edit(readout={"rank": 2})
    tick(instance, finished)
    assert unsynced(instance, finished) == READOUT | {"study"}
    assert why(instance, "fits", "parent/chat") == "stale: `rank` changed"
    assert "`rank` changed" in why(instance, "contrasts", "mixed/chat") and "15 partitions" in why(
        instance, "study_file", "study"
    )
    assert not tick(instance, finished).asset_events

    before = instance.get_runs_count()
    rebuilding = materialize(instance, finished, ["study"])
    assert rebuilding.success and instance.get_runs_count() == before + 1
    assert materialized_by(instance, [rebuilding]) == READOUT | {"study", "skill_tables", "figures"}
    rebuilt = page(instance, "fits/parent/chat")
    assert rebuilt["work"] == "built" and rebuilt["revision"] != first["revision"]
    shared = set(page(instance, "fits/mixed/chat")["shared a job with"].split(", "))
    assert shared == {name for name in READOUT if name.startswith(("fits", "nulls"))} - {"fits/mixed/chat"}
    assert "Does attention add anything" in page(instance, "figures")["findings"]
    assert not unsynced(instance, finished) and not tick(instance, finished).run_requests
    assert why(instance, "study_file", "study") == "current" and not unsynced(instance, finished)

    finished.edit(readout={"rank": 3})
    tick(instance, finished)
    assert page(instance, "fits/parent/chat") == first and not unsynced(instance, finished)
    assert finished.results.table("partitions", asset="fits", partition="parent/chat").revision[0] == first["revision"]

    # A pinned round is not left unsynced when its parent moves on.
    pin(finished.project, "mixed")
    tick(instance, finished)
    finished.edit(readout={"bootstrap": 50, "null_seed": 5})
    for name in ("parent", "pooled"):
        assert materialize(instance, finished, ["nulls", "contrasts"], f"{name}/chat").success
    assert "contrasts/mixed/chat" in unsynced(instance, finished)
    tick(instance, finished)
    assert "contrasts/mixed/chat" not in unsynced(instance, finished)


def test_an_edited_query_file_marks_only_its_own_genres_work(lab, instance, one_figure):
    lab.write_queries("other", [f"why {topic}" for topic in TOPICS[:4]])
    lab.edit(genres={"other": "other.csv"}).build("completions")
    tick(instance, lab)
    lab.write_queries("other", [f"why {topic}" for topic in TOPICS[:5]])
    tick(instance, lab)
    assert {name for name in unsynced(instance, lab) if "completions" in name} == {"completions/parent/other"}
    assert why(instance, "battery", None) == "stale: other.csv changed"
    assert materialize(instance, lab, ["battery"]).success and page(instance, "battery")["work"] == "reused"
    (lab.folder / "other.csv").write_text('query\n"unclosed\n')
    tick(instance, lab)
    assert "other.csv, row 2" in why(instance, "completions", "parent/other")


def test_running_interrupted_and_failed_differ_and_only_a_user_tries_again(finished, instance, monkeypatch, one_figure):
    finished.edit(rounds={"fixed": {"selection": 1}})
    name, scheduled, seen = "fits/fixed/chat", {SCHEDULE_TAG: "backfill"}, []
    assert schedule_fires(instance, finished)

    def cancelled(*_):
        seen.append(finished.state(name).status)
        raise dg.DagsterExecutionInterruptedError

    for fault, status in [(cancelled, "interrupted"), (lambda *_: 1 / 0, "failed")]:
        with monkeypatch.context() as patch:
            patch.setattr(readout_task, "_fit_layer", fault)
            first = materialize(instance, finished, ["fits"], "fixed/chat")
        assert not first.success and finished.state(name).status == status
        assert not materialize(instance, finished, ["fits"], "fixed/chat", **scheduled).success
        assert materialize(instance, finished, ["study"], **scheduled).success  # it only notes that in the report
        assert finished.state(name).status == status and not schedule_fires(instance, finished)
    assert seen == ["running"]
    assert schedule_fires(instance, finished.edit(rounds={"fixed": {"selection": 2}}))

    # A re-execution has its original's tags.
    finished.edit(rounds={"fixed": {"selection": 1}})
    as_a_reexecution_of(first, monkeypatch)
    assert materialize(instance, finished, ["fits"], "fixed/chat", **scheduled).success


def test_a_killed_run_is_closed_and_a_live_one_is_not(finished):
    script = f"""
import pathlib, time
from ctxq_assets.graph.instance import open_instance
from ctxq_assets.tasks import readout_task
from tests.support.lab import Lab
from tests.support.ui import materialize

readout_task._fit_layer = lambda *_: print("fitting", flush=True) or time.sleep(600)
lab = Lab(pathlib.Path({str(finished.folder)!r}))
materialize(open_instance(lab.project.home), lab, ["fits"], "parent/chat")
"""

    def statuses():
        with open_instance(finished.project.home) as instance:
            return [run.status.name for run in instance.get_runs()], finished.state("fits/parent/chat").status

    finished.edit(readout={"rank": 2})
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, cwd=ROOT) as process:
        try:
            assert process.stdout.readline() == b"fitting\n"
            assert statuses() == (["STARTED"], "running")
            # Work in progress holds up no reader.
            assert finished.results.activations("parent/chat", "target", 1).shape == (7, 8, 32)
            assert len(finished.results.table("skill"))
        finally:
            process.kill()
    assert statuses() == (["CANCELED"], "interrupted")


def test_a_backfill_is_one_run_and_a_cron_tick_backfills_on_any_port(finished):
    finished.edit(schedule="* * * * *", rounds={"fixed": {"selection": 1}})
    with serving(finished) as server, open_instance(finished.project.home) as instance:
        plan = Plan(finished.project)
        backfill = server.backfill({*(node.asset for node in plan.nodes), "study", "skill_tables", "figures"})
        wait_for(lambda: instance.get_backfill(backfill).status.name != "REQUESTED", 300)
        assert instance.get_backfill(backfill).status.name == "COMPLETED_SUCCESS"
        (run,) = instance.get_runs(dg.RunsFilter(tags={BACKFILL_TAG: backfill}))
        assert materialized_by(instance, [run]) == {*map(str, plan.nodes), "study", "skill_tables", "figures"}
        assert [page(instance, f"fits/{name}/chat")["work"] for name in ("parent", "fixed")] == ["reused", "built"]
        assert set(check_statuses(instance, finished).values()) == {"SUCCEEDED"}
        assert unsynced(instance, finished) <= {"study"}  # the sensor may have flagged it while its run was queued

        finished.edit(rounds={"fixed": {"selection": 2}})
        server.start_schedule()
        scheduled = dg.RunsFilter(tags={SCHEDULE_TAG: "backfill"})
        wait_for(lambda: any(run.is_finished for run in instance.get_runs(scheduled)), 300)
        assert [run.status.name for run in instance.get_runs(scheduled)] == ["SUCCESS"]
        shown = page(instance, "fits/fixed/chat")
    assert shown["work"] == "built" and shown["revision"] == finished.state("fits/fixed/chat").manifest.revision
    assert set(finished.statuses().values()) == {"current"} and (finished.home / "report" / "index.html").exists()
