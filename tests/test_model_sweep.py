"""Tiny models of many architectures, against hooks on plain Transformers."""

import pytest

from ctxq_resources.model.answer_audit import checked_generation
from ctxq_resources.model.audit import checked_capture
from ctxq_resources.model.decoding import Decoding
from ctxq_resources.model.loaded import Way
from ctxq_resources.model.masking import probe_mask
from tests.support.model_layer import STOP, STOPS, answers_of, engine_of, prompts_of, reads_of, row_error, use_fake_vllm
from tests.support.plain_model import PlainModel
from tests.support.zoo import save_model

# PhiMoE and Qwen2-MoE state their window in the mask alone.
SHARED = """llama qwen3 gemma2 gemma3_text cohere2 olmo2 phi3 gpt2 gpt_neox opt falcon
    mixtral phimoe qwen2_moe deepseek_v3 mistral3 qwen3_vl gemma3"""
OWN_ATTENTION = "gpt_oss llama4_text bloom gpt_neo"
RECURRENT = "mamba falcon_mamba rwkv jamba lfm2 qwen3_next recurrent_gemma"
LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [1.1, 4.0, 20.0, 60.0]}


def compare_with_plain(folder, prompts, max_tokens):
    """Return the engine, and the ways in which it generated and captured."""
    engine, plain = engine_of(folder), PlainModel(folder)
    generated = checked_generation(engine.model(), prompts, Decoding(max_tokens), STOPS)
    assert generated.answers == {prompt.key: plain.greedy(prompt.tokens, max_tokens, STOP) for prompt in prompts}
    reads = {}
    for prompt in prompts:
        reads |= reads_of(prompt, generated.answers[prompt.key], engine.identity.attention_only)
    captured = checked_capture(engine.model(), list(reads))
    assert row_error(plain, captured.rows, reads) < 1e-4
    assert not generated.score.failed and not any(score.failed for score in captured.scores)
    return engine, {generated.way, captured.way}


@pytest.mark.parametrize("architecture", f"{SHARED} {OWN_ATTENTION} {RECURRENT}".split())
def test_answers_and_rows_equal_plain_transformers(tmp_path, architecture):
    # The window is 12 tokens: one answer crosses it, and one context is longer.
    prompts = prompts_of([4, 15], [3, 7])[1:]
    engine, ways = compare_with_plain(save_model(tmp_path, architecture), prompts, 4)
    assert ways == {Way.SHARED if architecture in SHARED.split() else Way.BATCHED}
    assert engine.identity.attention_only == (architecture not in RECURRENT.split())


@pytest.mark.parametrize("way", [Way.SHARED, Way.BATCHED])
def test_longrope_gives_each_sequence_the_factors_of_its_own_length(tmp_path, way):
    folder = save_model(tmp_path, "phi3", rope_parameters=dict(LONGROPE), original_max_position_embeddings=20)
    model = engine_of(folder).model()
    model.ways = [way, Way.ALONE]
    # The switch is passed by nothing, by an answer, by a query, and by a context.
    prompts = prompts_of([4, 14, 24], [3, 6, 9])
    assert compare_with_plain(folder, prompts, 6)[1] == {way}
    assert not probe_mask(model, [prompts[0], prompts[5]]).position_free
    del model.ways


def test_a_length_rule_that_ctxq_does_not_know_gives_way_to_plain_passes(tmp_path, caplog):
    folder = save_model(tmp_path, "phi3", 1, rope_parameters=dict(LONGROPE), original_max_position_embeddings=20)
    engine_of(folder).model().switch = None
    assert Way.ALONE in compare_with_plain(folder, prompts_of([4, 17], [3, 9]), 1)[1]
    assert "Using a slower way" in caplog.text


def test_vllm_is_given_no_prompt_that_could_pass_the_switch(tmp_path, monkeypatch):
    rope = LONGROPE | {"original_max_position_embeddings": 20, "attention_factor": 1.0, "factor": 4.0}
    folder, starts = save_model(tmp_path / "model", rope_parameters=rope), use_fake_vllm(monkeypatch, tmp_path)
    prompts, plain = prompts_of([4, 14, 24], [3, 6]), PlainModel(folder)
    answers = answers_of(engine_of(folder, engine="vllm"), prompts, Decoding(6))
    assert answers == {prompt.key: plain.greedy(prompt.tokens, 6, STOP) for prompt in prompts}
    assert [start["max_model_len"] for start in starts()] == [16]
