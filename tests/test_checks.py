"""Each asset check shows its own gate's result, and no route passes a failed gate."""

import time

import dagster as dg
import duckdb
import numpy as np
import pytest
from dagster._core.execution.backfill import PartitionBackfill

from ctxq_assets.assets import target_packs
from ctxq_assets.commands.run import run
from ctxq_assets.graph.launch import BACKFILL_TAG, SCHEDULE_TAG
from ctxq_assets.graph.location import definitions
from ctxq_resources.errors import CtxqError, StoreError
from ctxq_resources.gates import Gate, GateFailed
from tests.support.faults import layer_off_by_one, leave_rows_to_capture, plant_in_capture, swapped_rows, wrong_context
from tests.support.lab import TOPICS, assert_same_tables
from tests.support.model_layer import use_fake_vllm
from tests.support.ui import as_a_reexecution_of, check_statuses, materialize


def having(statuses, *wanted):
    return {name for name, status in statuses.items() if status in wanted}


def test_a_gate_that_did_not_run_is_skipped_and_checks_can_be_executed_alone(finished, instance):
    assert materialize(instance, finished, ["target_packs", "feature_packs_last"], "parent/chat").success
    skipped = {"target_packs/parent/chat import_identity", "feature_packs_last/parent/chat round_identity"}
    statuses = check_statuses(instance, finished)
    assert having(statuses, "SKIPPED") == skipped and len(having(statuses, "SUCCEEDED")) == len(statuses) - 2 == 7

    alone = materialize(instance, finished, dg.AssetSelection.checks_for_assets("feature_packs_pool"), "pooled/chat")
    assert alone.success and not alone.get_asset_materialization_events()
    assert [check.passed for check in alone.get_asset_check_evaluations()] == [True] * 5
    assert materialize(instance, finished, dg.AssetSelection.checks_for_assets("contrasts")).success
    statuses = check_statuses(instance, finished)
    assert statuses["contrasts/mixed/chat reproduce"] == "SUCCEEDED" and not having(
        statuses, "FAILED", "EXECUTION_FAILED"
    )


def test_a_gate_that_fails_in_another_assets_step_fails_its_own_check_alone(lab, instance, monkeypatch, one_figure):
    leave_rows_to_capture(monkeypatch)
    lab.build("completions")
    plant_in_capture(monkeypatch, wrong_context)
    assert materialize(instance, lab, ["target_packs"], "parent/chat").success
    statuses = check_statuses(instance, lab)
    assert having(statuses, "FAILED", "EXECUTION_FAILED") == {"feature_packs_last/parent/chat context_identity"}
    assert statuses["feature_packs_last/parent/chat capture_identity"] == "SUCCEEDED"


def test_a_capture_gate_under_vllm_fails_its_own_check_and_spares_the_answers(lab, monkeypatch, tmp_path, one_figure):
    use_fake_vllm(monkeypatch, tmp_path)
    plant_in_capture(monkeypatch, swapped_rows)
    with pytest.raises(GateFailed):
        run(lab.edit(model={"engine": "vllm"}).project, [], [], None, False)
    with dg.DagsterInstance.from_config(str(lab.home / "dagster")) as instance:
        statuses = check_statuses(instance, lab)
    assert having(statuses, "FAILED", "EXECUTION_FAILED") == {"target_packs/parent/chat capture_identity"}
    assert lab.state("completions/parent/chat").status == lab.state("feature_packs_mix/mixed/chat").status == "current"


def in_a_backfill(instance, lab, partitions):
    """Records a real backfill of some assets' partitions, and returns a way to execute one of its runs."""
    loaded = definitions(lab.project)
    backfill = PartitionBackfill.from_asset_partitions(
        backfill_id=f"b{instance.get_backfills_count()}",
        asset_graph=loaded.resolve_asset_graph(),
        partition_names=list(partitions),
        asset_selection=[dg.AssetKey(asset) for asset in next(iter(partitions.values()))],
        backfill_timestamp=time.time(),
        tags={},
        dynamic_partitions_store=instance,
        all_partitions=False,
        title=None,
        description=None,
        run_config=None,
    )
    instance.add_backfill(backfill)
    return lambda assets, partition: materialize(
        instance, lab, assets, partition, **{BACKFILL_TAG: backfill.backfill_id}
    )


def test_one_genres_failed_gate_leaves_the_other_in_a_backfills_report(lab, instance, monkeypatch, one_figure):
    lab.write_queries("other", [f"why {topic}" for topic in TOPICS[:4]])
    lab.edit(genres={"other": "other.csv"}, readout={"layers": [2]}).build("completions")
    assets = ["target_packs", "feature_packs_last", "fits", "nulls", "contrasts"]
    execute = in_a_backfill(instance, lab, {"parent/other": assets, "parent/chat": assets})
    real = target_packs.TargetPacks.build

    def failing_in_one_genre(asset, step, run):
        tried.append(step.node.genre)
        if step.node.genre == "other" and tried.count("other") == 1:
            raise GateFailed([Gate("capture_identity", "failed", "planted")])
        return real(asset, step, run)

    tried = []
    monkeypatch.setattr(target_packs.TargetPacks, "build", failing_in_one_genre)
    assert execute(assets[:2], "parent/chat").success  # the first run does all of the backfill's work
    report = (lab.home / "report" / "index.html").read_text()
    assert "parent/other is left out from `target_packs` on" in report
    assert set(lab.results.table("contrasts").genre) == {"chat"}
    failed = execute(assets[:2], "parent/other")
    assert not failed.success
    assert tried == ["chat", "other"]  # one backfill tries nothing twice
    assert having(check_statuses(instance, lab), "FAILED", "EXECUTION_FAILED") == {
        "target_packs/parent/other capture_identity"
    }

    # Re-executing that run tries afresh, and goes on with all of the backfill that waited for it.
    as_a_reexecution_of(failed, monkeypatch)
    assert execute(assets[:2], "parent/other").success
    assert set(lab.results.table("contrasts").genre) == {"chat", "other"}


def test_no_route_passes_a_failed_gate(finished, reference, instance, monkeypatch, one_figure):
    leave_rows_to_capture(monkeypatch)
    lab = finished.edit(generation={"max_tokens": 3})  # an older, passing revision of each asset is in the store
    lab.build("completions")
    with monkeypatch.context() as patch:
        plant_in_capture(patch, layer_off_by_one)
        together = materialize(instance, lab, ["completions", "target_packs"], "parent/chat")
        assert not together.success and len(together.get_asset_materialization_events()) == 1
        statuses = check_statuses(instance, lab)
        assert having(statuses, "FAILED", "EXECUTION_FAILED") == {"target_packs/parent/chat capture_identity"}
        assert statuses["target_packs/parent/chat spans"] == "SKIPPED"
        without_checks = dg.AssetSelection.assets("target_packs").without_checks()
        assert not materialize(instance, lab, without_checks, "parent/chat").success
        with pytest.raises(GateFailed):
            run(lab.project, [], [], None, False)

    # The fault is gone, and still nothing passes until the user runs that partition again.
    assert not materialize(instance, lab, ["fits"], "parent/chat").success
    assert not in_a_backfill(instance, lab, {"parent/chat": ["fits"]})(["fits"], "parent/chat").success
    assert not materialize(instance, lab, ["target_packs"], "parent/chat", **{SCHEDULE_TAG: "backfill"}).success
    with duckdb.connect(lab.home / "skill.duckdb", read_only=True) as database:
        assert not database.sql("FROM skill").fetchall() and not database.sql("FROM cell_skill").fetchall()
        assert database.sql("SELECT gate FROM gates WHERE status = 'failed'").fetchall() == [("capture_identity",)]
    assert "parent/chat is left out from `target_packs` on" in (lab.home / "report" / "index.html").read_text()
    for partition in ("parent/chat", "pooled/chat"):
        with pytest.raises(StoreError, match="failed"):
            lab.results.activations(partition, "target", 1)
    with pytest.raises(CtxqError, match="failed"):
        lab.results.fitted_map("mixed/chat", "arm_qry_mix")

    assert materialize(instance, lab, ["target_packs"], "parent/chat").success
    assert np.isfinite(lab.results.activations("parent/chat", "target", 1)).any()
    lab.edit(generation={"max_tokens": 4}).build()
    assert_same_tables(lab, reference)
