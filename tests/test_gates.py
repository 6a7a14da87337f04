"""Each gate against a planted fault, and each route around a failed one."""

from dataclasses import replace

import dagster as dg
import duckdb
import numpy as np
import pytest

from ctxq_assets.commands.run import run
from ctxq_assets.graph.assets import study_assets
from ctxq_assets.graph.location import resources
from ctxq_assets.graph.materializing import SCHEDULED_TAG
from ctxq_assets.inputs.template import ChatTemplate
from ctxq_assets.pipeline.plan import Plan
from ctxq_assets.readout.ridge import Ridge
from ctxq_assets.stages import contrasts, feature_packs
from ctxq_assets.tasks import model_task
from ctxq_resources.errors import CtxqError, StoreError
from ctxq_resources.gates import GateFailed
from ctxq_resources.model.loaded import LoadedModel, load
from ctxq_resources.model.resident import release
from tests.support.lab import assert_same_tables
from tests.support.tiny import save_tiny_model

NO_SINK = {"no_sink": {"parent": "pooled", "summary": {"skip": 1}}}


def failed_gates(lab):
    with pytest.raises(GateFailed) as caught:
        lab.build()
    return {gate.name for gate in caught.value.gates if gate.status == "failed"}


def plant_in_capture(monkeypatch, fault):
    real = model_task.capture
    monkeypatch.setattr(model_task, "capture", lambda model, reads, _: fault(lambda r: real(model, r), reads))


def swapped_rows(capture, reads):
    rows = capture(reads)
    keys = [read.key for read in reads if read.group == "target"]
    return rows | {key: rows[keys[index ^ 1]] for index, key in enumerate(keys[: len(keys) // 2 * 2])}


def span_off_by_one(capture, reads):
    moved = [replace(read, start=read.start + 1) if read.group.startswith("full:mean") else read for read in reads]
    rows = capture(moved)
    return {read.key: rows[other.key] for read, other in zip(reads, moved)}


def layer_off_by_one(capture, reads):
    return {key: row[[0, 0, 1]] for key, row in capture(reads).items()}


def wrong_context(capture, reads):
    rows, contexts = capture(reads), [read.key for read in reads if read.group.startswith("ctx:last")]
    return rows | {key: rows[contexts[index - 1]] for index, key in enumerate(contexts)}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("fault", "gate"),
    [
        (swapped_rows, "capture_identity"),
        (span_off_by_one, "capture_identity"),
        (layer_off_by_one, "capture_identity"),
        (wrong_context, "context_identity"),
    ],
)
def test_a_faulty_capture_is_caught(lab, monkeypatch, fault, gate, dtype):
    plant_in_capture(monkeypatch, fault)
    assert gate in failed_gates(lab.edit(model={"dtype": dtype}))
    assert lab.state("target_packs/parent/chat").status == "failed"
    assert any(shard["rejected"] for shard in lab.project.store.records("shards/rows").values())


def test_honest_bfloat16_passes(lab):
    lab.edit(model={"dtype": "bfloat16"}).build("feature_packs_mix")
    assert "failed" not in set(lab.results.table("gates").status)
    assert 0.99 < lab.results.table("gate_scores", gate="capture_identity").cosine.min() < 1 - 1e-7


def test_two_rows_swapped_in_a_pack_fail_the_spans_gate_and_spare_the_targets(lab, monkeypatch, calls):
    real = feature_packs.pack

    def pack(*arguments):
        part = real(*arguments)
        part.row[0][:2] = part.row[0][1::-1]
        return part

    with monkeypatch.context() as patch:
        patch.setattr(feature_packs, "pack", pack)
        assert failed_gates(lab) == {"spans"}
    calls.clear()
    lab.edit(regeneration=1).build("feature_packs_last")
    assert calls["features"] and not calls["targets"]


@pytest.mark.parametrize(
    "fault",
    [
        lambda spans: replace(spans, prefix=spans.prefix[:-1]),
        lambda spans: replace(spans, headers=[header + 3 for header in spans.headers]),
    ],
)
def test_wrong_prompt_spans_fail_the_spans_gate(lab, monkeypatch, fault):
    real = ChatTemplate._split
    monkeypatch.setattr(ChatTemplate, "_split", lambda *arguments: fault(real(*arguments)))
    assert failed_gates(lab) == {"spans"}


def test_a_built_in_system_prompt_in_a_query_only_form_fails_the_spans_gate(lab, monkeypatch):
    monkeypatch.setattr(ChatTemplate, "with_empty_system", lambda self, queries: self.with_context([], queries))
    assert failed_gates(lab) == {"spans"}


@pytest.mark.parametrize("hidden", [lambda count: 0, lambda count: max(0, count - 1)])
def test_a_leaking_mask_is_caught(lab, monkeypatch, hidden):
    real = LoadedModel.plain
    monkeypatch.setattr(LoadedModel, "plain", lambda self, sequences, count=0: real(self, sequences, hidden(count)))
    assert failed_gates(lab) == {"mask"}


def test_another_models_weights_fail_the_round_gate(finished, monkeypatch, tmp_path):
    other = save_tiny_model(tmp_path / "other", seed=1)
    release()
    with monkeypatch.context() as patch:
        patch.setattr(model_task, "load", lambda identity, *_: load(identity, str(other)))
        assert failed_gates(finished.edit(rounds=NO_SINK)) == {"round_identity"}
    release()
    finished.build("feature_packs_pool")  # the rejected shards are not reused
    assert finished.results.table("gates", partition="no_sink/chat", gate="round_identity").status.item() == "passed"


def test_a_wrong_solver_fails_the_ridge_gate(finished, monkeypatch):
    real = Ridge.weights
    monkeypatch.setattr(Ridge, "weights", lambda *arguments: 1.01 * real(*arguments))
    assert failed_gates(finished.edit(readout={"rank": 2})) == {"ridge"}


def test_a_parent_whose_gaps_do_not_come_back_fails_the_reproduce_gate(finished, monkeypatch):
    real = contrasts.put_table
    monkeypatch.setattr(
        contrasts, "put_table", lambda store, t: real(store, t.assign(low=t.low + 1e-9) if "low" in t else t)
    )
    assert failed_gates(finished.edit(readout={"bootstrap": 50})) == {"reproduce"}


def test_a_different_regeneration_only_warns(lab, monkeypatch):
    lab.build("completions")
    monkeypatch.setattr(model_task, "generate", lambda _, prompts, *__: {prompt.key: [40, 41] for prompt in prompts})
    lab.build("target_packs")
    assert lab.results.table("gates", gate="regeneration").status.item() == "warned"
    assert not lab.results.table("regeneration").same_answer.any()


def test_no_route_passes_a_failed_gate(finished, reference, monkeypatch):
    lab = finished.edit(generation={"max_tokens": 3})  # an older, passing revision of each asset is in the store
    assets = study_assets(Plan(lab.project))

    def materialize(selection, **tags):
        options = {"partition_key": "parent/chat", "resources": resources(lab.project), "raise_on_error": False}
        return dg.materialize(list(assets.values()), selection=selection, tags=tags, **options)

    lab.build("completions")
    with monkeypatch.context() as patch:
        plant_in_capture(patch, layer_off_by_one)
        together = materialize(["target_packs", "feature_packs_last"])
        assert not together.success and not together.get_asset_materialization_events()
        checks = {check.check_name: check for check in together.get_asset_check_evaluations()}
        assert not checks["capture_identity"].passed and checks["capture_identity"].partition == "parent/chat"
        assert not materialize(dg.AssetSelection.assets("target_packs").without_checks()).success
        with pytest.raises(GateFailed):
            run(lab.project, [], [], None, False)

    # The fault is gone, and still nothing passes until the user runs that partition again.
    assert not materialize(["fits"]).success
    assert not materialize(["fits"], **{"dagster/backfill": "any"}).success
    assert not materialize(["target_packs"], **{SCHEDULED_TAG: "true"}).success
    with duckdb.connect(lab.home / "skill.duckdb", read_only=True) as database:
        assert database.execute(
            "SELECT (SELECT count(*) FROM skill) + (SELECT count(*) FROM cell_skill)"
        ).fetchall() == [(0,)]
        assert database.sql("SELECT gate FROM gates WHERE status = 'failed'").fetchall() == [("capture_identity",)]
    assert "parent/chat is left out from `target_packs` on" in (lab.home / "report" / "index.html").read_text()
    for partition in ("parent/chat", "pooled/chat"):
        with pytest.raises(StoreError, match="failed"):
            lab.results.activations(partition, "target", 1)
    with pytest.raises(CtxqError, match="failed"):
        lab.results.fitted_map("mixed/chat", "arm_qry_mix")

    assert materialize(["target_packs"]).success
    assert np.isfinite(lab.results.activations("parent/chat", "target", 1)).any()
    lab.edit(generation={"max_tokens": 4}).build()
    assert_same_tables(lab, reference)
