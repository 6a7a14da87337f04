"""The model's gates against planted faults, and the checkpoints that are refused."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from ctxq_resources.errors import CtxqError, InputError
from ctxq_resources.gates import GateFailed
from ctxq_resources.likeness import off_by_a_token
from ctxq_resources.model import attention, generate
from ctxq_resources.model.answer_audit import checked_generation
from ctxq_resources.model.answer_format import AnswerFormat
from ctxq_resources.model.audit import checked_capture
from ctxq_resources.model.decoding import Decoding
from ctxq_resources.model.loaded import LoadedModel, Way
from tests.support.model_layer import STOP, STOPS, answers_of, engine_of, prompts_of, reads_of, row_error
from tests.support.plain_model import PlainModel
from tests.support.zoo import random_model, save_model, tiny_config

PROMPTS = prompts_of([4, 15], [3, 7])
READS = {read: tokens for prompt in PROMPTS for read, tokens in reads_of(prompt, [9, 8, 7], False).items()}


@pytest.fixture(scope="module")
def mistral(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("mistral"), "mistral")


def rewrite_weights(folder, change):
    file = folder / "model.safetensors"
    save_file(change({key: value.clone() for key, value in load_file(file).items()}), file, {"format": "pt"})
    return folder


def test_a_window_that_the_fast_way_misses_gives_way_at_the_real_lengths(mistral, monkeypatch):
    real = attention.Options
    monkeypatch.setattr(attention, "Options", lambda **options: real(**options | {"window": None}))
    model, plain = engine_of(mistral).model(), PlainModel(mistral)
    assert model.ways[0] is Way.SHARED  # a few tokens do not show it
    generated = checked_generation(model, PROMPTS, Decoding(6), STOPS)
    captured = checked_capture(model, list(READS))
    assert generated.way is captured.way is Way.BATCHED
    assert generated.answers == {prompt.key: plain.greedy(prompt.tokens, 6, STOP) for prompt in PROMPTS}
    assert row_error(plain, captured.rows, READS) < 1e-4


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("decoding", [Decoding(6), Decoding(6, temperature=0.5, top_p=0.9)])
def test_a_wrong_choice_of_token_fails_the_decoding_gate(mistral, monkeypatch, dtype, decoding):
    engine, real = engine_of(mistral, dtype=dtype), generate.choose
    assert len(answers_of(engine, PROMPTS, decoding)) == len(PROMPTS)
    monkeypatch.setattr(generate, "choose", lambda logits, *more: real(logits.roll(1, 1), *more))
    with pytest.raises(GateFailed, match="the decoding gate failed"):
        answers_of(engine, PROMPTS, decoding)


@pytest.mark.parametrize("architecture", ["mamba", "llama"])
def test_hooks_on_the_wrong_blocks_fail_in_every_way(architecture):
    model = LoadedModel(random_model(tiny_config(architecture, 256)))
    model.blocks = [model.network.get_input_embeddings(), *model.blocks[:-1]]
    faults = {score.fault for score in checked_capture(model, list(READS)).scores}
    assert None not in faults and "matches a neighbouring layer" in faults


def test_rounding_at_the_sink_is_not_taken_for_a_span_that_is_off_by_one():
    rng = np.random.default_rng(0)
    states = rng.normal(size=(3, 256)) + rng.normal(size=(201, 3, 256))
    states[0, :, :3] = 26_000
    mean, longer = states[:200].mean(0), states.mean(0)
    rounded = mean.copy()
    rounded[:, :3] -= 128 / 200  # one step of bfloat16 at that size
    assert np.linalg.norm(rounded - longer) < 0.5 * np.linalg.norm(rounded - mean)
    assert not off_by_a_token(rounded, mean, longer[None])
    assert off_by_a_token(longer + rounded - mean, mean, longer[None])


@pytest.mark.parametrize("way", list(Way))
def test_only_the_given_stops_end_an_answer(way):
    model = LoadedModel(random_model(tiny_config("llama", 256)))
    free = generate.generate(model, PROMPTS, Decoding(6), AnswerFormat(()), Way.ALONE)
    own, _, first, second, _, _ = free[PROMPTS[1].key]
    model.config.eos_token_id = own
    stops = AnswerFormat((free[PROMPTS[3].key][0],), stop_texts=("ab",), spellings={first: "a", second: "b"})
    written = generate.generate(model, PROMPTS, Decoding(6), stops, way)
    assert [len(written[prompt.key]) for prompt in PROMPTS] == [6, 4, 6, 1]
    assert all(free[key][: len(tokens)] == tokens for key, tokens in written.items())


def test_a_float16_overflow_names_dtype_and_gives_no_answers(tmp_path):
    def inflate(weights):
        return {key: value * (5e4 if "layers.1.mlp.down" in key else 1) for key, value in weights.items()}

    engine = engine_of(rewrite_weights(save_model(tmp_path), inflate), dtype="float16")
    with pytest.raises(CtxqError, match="overflow float16.*dtype: bfloat16"):
        answers_of(engine, PROMPTS, Decoding(3))
    with pytest.raises(CtxqError, match="overflow float16"):
        checked_capture(engine.model(), list(READS))
    assert answers_of(engine_of(tmp_path, dtype="bfloat16"), PROMPTS, Decoding(3))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda weights: {f"_orig_mod.{key}": value for key, value in weights.items()}, "missing.*`_orig_mod"),
        (lambda weights: {key: weights[key] for key in weights if "lm_head" not in key}, "missing.*lm_head"),
        (lambda weights: weights | {"model.norm.weight": torch.ones(3)}, "do not fit.*model.norm"),
        (lambda weights: weights | {"model.layers.0.self_attn.q_proj.bias": torch.ones(32)}, "q_proj.bias.*leave out"),
    ],
)
def test_weights_that_do_not_load_are_refused_early_and_on_loading(tmp_path, change, cause):
    engine = engine_of(save_model(tmp_path, seed=7))  # as for a hub model, whose weights come later
    rewrite_weights(tmp_path, change)
    with pytest.raises(InputError, match=cause):
        engine_of(tmp_path)
    with pytest.raises(InputError, match=cause):
        engine.model()


def test_weights_that_are_cut_short_or_absent_are_refused(tmp_path):
    engine, file = engine_of(save_model(tmp_path, seed=7)), tmp_path / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(InputError, match="its weights cannot be read"):
        engine_of(tmp_path)
    file.unlink()
    with pytest.raises(InputError, match="cannot load the weights"):
        engine.model()


def test_a_wrapper_needs_no_vision_weights_and_stops_at_every_declared_token(tmp_path):
    folder = save_model(tmp_path, "mistral3", eos_token_id=[11, 12])
    rewrite_weights(folder, lambda weights: {key: weights[key] for key in weights if "vision" not in key})
    config = json.loads((folder / "config.json").read_text())
    config["vision_config"]["eos_token_id"] = 14  # of another vocabulary
    (folder / "config.json").write_text(json.dumps(config | {"eos_token_id": 13}))
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": 10}))
    engine = engine_of(folder)
    assert engine.identity.stop_ids == [STOP, 10, 11, 12, 13]
    assert answers_of(engine, PROMPTS, Decoding(2))


@pytest.mark.parametrize(("architecture", "cause"), [("gemma3n_text", "4 parallel streams"), ("mllama", "3 passes")])
def test_what_cannot_run_is_refused_without_its_weights(tmp_path, architecture, cause):
    (save_model(tmp_path, architecture) / "model.safetensors").unlink()
    with pytest.raises(InputError, match=cause):
        engine_of(tmp_path)


def test_a_model_that_is_not_causal_is_refused(tmp_path):
    with pytest.raises(InputError, match="see those after them"):
        engine_of(save_model(tmp_path, "bert")).model()
