"""Each gate against a planted fault."""

from dataclasses import replace

import pytest

from ctxq_assets.assets import contrasts, feature_packs
from ctxq_assets.inputs.template import ChatTemplate
from ctxq_assets.readout.ridge import Ridge
from ctxq_assets.tasks.row_gates import allowing_for_rounding
from ctxq_resources.gates import GateFailed, cosine_gate
from ctxq_resources.model import engines, generate
from ctxq_resources.model.answer_audit import Generated
from ctxq_resources.model.identity import Location
from ctxq_resources.model.loaded import load
from ctxq_resources.model.reference import Reference
from ctxq_resources.model.resident import release
from ctxq_resources.model.scores import AnswerScore
from tests.support.faults import layer_off_by_one, plant_in_capture, span_off_by_one, swapped_rows, wrong_context
from tests.support.tiny import save_tiny_model

NO_SINK = {"no_sink": {"parent": "pooled", "summary": {"skip": 1}}}


def failed_gates(lab):
    with pytest.raises(GateFailed) as caught:
        lab.build()
    return {gate.name for gate in caught.value.gates if gate.status == "failed"}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("fault", "gate", "owner"),
    [
        (swapped_rows, "capture_identity", "target_packs/parent"),
        (span_off_by_one, "capture_identity", "feature_packs_pool/pooled"),
        (layer_off_by_one, "capture_identity", "target_packs/parent"),
        (wrong_context, "context_identity", "feature_packs_last/parent"),
    ],
)
def test_a_faulty_capture_is_caught(lab, monkeypatch, fault, gate, owner, dtype):
    plant_in_capture(monkeypatch, fault)
    assert gate in failed_gates(lab.edit(model={"dtype": dtype}))
    assert lab.state(f"{owner}/chat").status == "failed"
    assert any(shard.get("rejected") for shard in lab.project.store.records("shards/rows").values())


def test_honest_bfloat16_passes(lab):
    lab.edit(model={"dtype": "bfloat16"}).build("feature_packs_mix")
    assert set(lab.results.table("gates", gate="capture_identity").status) == {"passed"}
    assert "failed" not in set(lab.results.table("gates").status)
    assert 0.99 < lab.results.table("gate_scores", gate="capture_identity").cosine.min() < 1 - 1e-7


@pytest.mark.parametrize(
    ("dtype", "cosine", "status"),
    [
        ("bfloat16", 0.997, "passed"),
        ("float32", 0.997, "warned"),
        ("bfloat16", 0.993, "warned"),
        ("float16", 0.9, "failed"),
    ],
)
def test_rounding_in_16_bits_gives_no_warning(dtype, cosine, status):
    assert allowing_for_rounding(cosine_gate("capture_identity", [1, cosine]), dtype).status == status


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
    real = Reference.layers
    monkeypatch.setattr(Reference, "layers", lambda self, tokens, count=0: real(self, tokens, hidden(count)))
    assert failed_gates(lab) == {"mask"}


def test_another_models_weights_fail_the_round_gate(finished, monkeypatch, tmp_path):
    other = save_tiny_model(tmp_path / "other", seed=1)
    release()
    with monkeypatch.context() as patch:
        patch.setattr(engines, "load", lambda identity, *_: load(identity, Location(str(other))))
        assert failed_gates(finished.edit(rounds=NO_SINK)) == {"round_identity"}
    release()
    finished.build("feature_packs_pool")  # the rejected shards are not reused
    assert finished.results.table("gates", partition="no_sink/chat", gate="round_identity").status.item() == "passed"


def test_a_wrong_solver_fails_the_ridge_gate(finished, monkeypatch):
    real = Ridge.weights
    monkeypatch.setattr(Ridge, "weights", lambda *arguments: 1.01 * real(*arguments))
    assert failed_gates(finished.edit(readout={"rank": 2})) == {"ridge"}


def test_a_parent_whose_gaps_do_not_come_back_fails_the_reproduce_gate(finished, monkeypatch):
    def nudged(row):
        return row | {"low": row["low"] + 1e-9} if "verdict" in row else row

    real = contrasts.put_table
    monkeypatch.setattr(contrasts, "put_table", lambda store, rows: real(store, [nudged(row) for row in rows]))
    assert failed_gates(finished.edit(readout={"bootstrap": 50})) == {"reproduce"}


def test_wrong_tokens_fail_the_decoding_gate_and_publish_no_completions(lab, monkeypatch):
    real = generate.choose
    monkeypatch.setattr(generate, "choose", lambda logits, *more: real(logits.roll(1, 1), *more))
    assert failed_gates(lab) == {"decoding"}
    assert lab.state("completions/parent/chat").status == "failed"
    assert not lab.project.store.records("shards/answers")


def test_a_different_regeneration_only_warns(lab, monkeypatch):
    lab.build("completions")

    def other_answers(_, prompts, *__):
        return Generated({prompt.key: [40, 41] for prompt in prompts}, AnswerScore.of([0], exact=True), way=None)

    monkeypatch.setattr(engines, "checked_generation", other_answers)
    lab.build("target_packs")
    assert lab.results.table("gates", gate="regeneration").status.item() == "warned"
    assert not lab.results.table("regeneration").same_answer.any()
