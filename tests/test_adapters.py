"""An adapter against peft's own unmerged forward pass, on both engines."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from peft import IA3Config, LoraConfig, PromptTuningConfig, get_peft_model

from ctxq_resources.errors import CtxqError, InputError
from ctxq_resources.gates import GateFailed
from ctxq_resources.model.audit import checked_capture
from ctxq_resources.model.decoding import Decoding
from ctxq_resources.model.engines import Engine
from ctxq_resources.model.folders import Folders
from ctxq_resources.model.identity import load_tokenizer
from ctxq_resources.model.resident import release
from ctxq_resources.model.shipping import ship_model, unpacked_model
from ctxq_resources.store.hashing import file_hash
from ctxq_resources.store.opening import open_store
from tests.support.model_layer import STOP, answers_of, engine_of, prompts_of, reads_of, row_error, use_fake_vllm
from tests.support.plain_model import PlainModel
from tests.support.tiny import tiny_tokenizer
from tests.support.zoo import save_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # peft's advice on training
PROMPTS = prompts_of([4, 9], [5])


def lora(*targets, **options):
    return LoraConfig(r=2, target_modules=list(targets or ["q_proj", "down_proj"]), **options)


def tune(base, config=None, new_tokens=0):
    """Save a random adapter beside the model, and return plain Transformers with it attached."""
    plain = PlainModel(base)
    if new_tokens:
        plain.model.resize_token_embeddings(plain.model.config.vocab_size + new_tokens, mean_resizing=False)
    plain.model = get_peft_model(plain.model, config or lora()).eval()
    for weight in plain.model.parameters():
        if weight.requires_grad:
            weight.data += 0.3 * torch.randn_like(weight)
    plain.model.save_pretrained(base.with_name("tuned"), save_embedding_layers=bool(new_tokens))
    return plain


def expected_answers(plain):
    return {prompt.key: plain.greedy(prompt.tokens, 5, STOP) for prompt in PROMPTS}


def assert_equals(engine, plain):
    assert answers_of(engine, PROMPTS, Decoding(5)) == expected_answers(plain)
    reads = reads_of(PROMPTS[0], [9, 8, 7], masked=False)
    assert row_error(plain, checked_capture(engine.model(), list(reads)).rows, reads) < 1e-4


@pytest.fixture
def base(tmp_path):
    return save_model(tmp_path / "base", tie_word_embeddings=True)


@pytest.mark.parametrize(
    ("config", "new_tokens"),
    [
        (lora(use_dora=True), 0),
        (lora("embed_tokens", "lm_head"), 0),
        (lora(modules_to_save=["embed_tokens", "lm_head"]), 3),
        (IA3Config(target_modules=["v_proj", "down_proj"], feedforward_modules=["down_proj"]), 0),
    ],
)
def test_an_adapter_equals_peft(base, config, new_tokens):
    untuned = expected_answers(PlainModel(base))
    plain = tune(base, config, new_tokens)
    engine = engine_of(base, adapter="tuned")
    assert expected_answers(plain) != untuned
    assert engine.identity.vocabulary == plain.logits([3]).numel()
    assert_equals(engine, plain)


def test_an_adapter_of_an_image_text_model_equals_peft(tmp_path):
    base = save_model(tmp_path / "base", "qwen3_5")
    plain = tune(base, lora("down_proj"))
    assert_equals(engine_of(base, adapter="tuned"), plain)


def test_an_adapter_is_found_alone_beside_whole_weights_and_on_another_machine(base, tmp_path):
    plain, tuned = tune(base), tmp_path / "tuned"
    named, untuned = engine_of(base, adapter="tuned"), engine_of(base)
    assert engine_of(tuned).identity.numerics == named.identity.numerics != untuned.identity.numerics

    shutil.copy(base / "config.json", tuned)  # as some trainers leave it
    assert_equals(engine_of(tuned), plain)
    shutil.copytree(base, tuned, dirs_exist_ok=True)
    assert_equals(engine_of(tuned), plain)

    named, store = engine_of(base, adapter="tuned"), open_store(str(tmp_path / "store"))
    ship_model(store, named.identity, named.location)
    release()
    assert_equals(Engine(named.identity, unpacked_model(store, named.identity)), plain)


def test_a_changed_adapter_or_base_is_another_model(base, tmp_path):
    tune(base)
    folders, tuned = Folders(tmp_path, file_hash), tmp_path / "tuned"
    first, before = engine_of(tuned), folders.fingerprints("tuned", None)
    settings = json.loads((tuned / "adapter_config.json").read_text())
    (tuned / "adapter_config.json").write_text(json.dumps(settings | {"lora_alpha": 3}))
    assert engine_of(tuned).identity.numerics != first.identity.numerics
    with pytest.raises(CtxqError, match="no longer holds the weights"):
        folders.locate(first.identity)
    between = folders.fingerprints("tuned", None)
    save_model(base, seed=1)
    assert before != between != folders.fingerprints("tuned", None)


def test_an_adapters_own_tokenizer_is_used(base, tmp_path):
    tune(base)
    for template in ("built_in", "bare"):
        engine = engine_of(tmp_path / "tuned")
        assert load_tokenizer(engine.identity, engine.location).chat_template == tiny_tokenizer(template).chat_template
        tiny_tokenizer("bare").save_pretrained(tmp_path / "tuned")


def test_an_adapter_that_cannot_be_applied_is_refused(base, tmp_path):
    tune(base)
    for other in ({"num_hidden_layers": 3}, {"num_hidden_layers": 5}, {"hidden_size": 16}):
        with pytest.raises(InputError, match="the adapter `tuned` does not fit this model"):
            engine_of(save_model(tmp_path / "other", **other), adapter="tuned").model()
    with pytest.raises(InputError, match="`base` has no adapter_config.json"):
        engine_of(base, adapter="base")
    base.rename(tmp_path / "moved")
    with pytest.raises(InputError, match="`tuned` is an adapter, and its base model .* was not found"):
        engine_of(tmp_path / "tuned")
    tune(tmp_path / "moved", PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))
    with pytest.raises(InputError, match="cannot be merged"):
        engine_of(tmp_path / "tuned")


def test_vllm_is_given_the_merged_weights_and_fails_the_gate_without_them(base, tmp_path, monkeypatch):
    plain, starts = tune(base), use_fake_vllm(monkeypatch, tmp_path)
    engine = engine_of(base, adapter="tuned", engine="vllm")
    assert answers_of(engine, PROMPTS, Decoding(5)) == expected_answers(plain)
    assert not Path(starts()[0]["model"]).exists()
    monkeypatch.setenv("VLLM_OTHER_WEIGHTS", str(base))
    with pytest.raises(GateFailed, match="the decoding gate failed"):
        answers_of(engine, PROMPTS, Decoding(5))
