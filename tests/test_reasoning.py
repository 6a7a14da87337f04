"""Studies of models that reason first, and of base models, from the study file to the targets."""

import json

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from ctxq_resources.errors import InputError
from tests.support.lab import CONTEXTS, Lab
from tests.support.templates import TEMPLATES, tokenizer_for
from tests.support.tiny import GROUPED


def study(folder, template, saved_template):
    """Return a study of a random model, which has the tokens of `template`, with that model and its tokenizer."""
    tokenizer = tokenizer_for(template)
    tokenizer.chat_template = saved_template
    torch.manual_seed(0)
    ids = {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id, "initializer_range": 0.15}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", **GROUPED | ids)).requires_grad_(False)
    model.save_pretrained(folder / "model")
    tokenizer.save_pretrained(folder / "model")
    lab = Lab(folder, folder / "model").edit(regeneration=0)
    lab.write_contexts(CONTEXTS[1:])
    return lab, model, tokenizer


def import_completions(lab, texts):
    rows = [{"context_id": "cook", "query_id": f"q{index}", "text": text} for index, text in enumerate(texts)]
    (lab.folder / "answers.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return lab.edit(genres={"chat": {"queries": "chat.csv", "completions": "answers.jsonl"}})


def test_the_target_is_the_answer_after_the_reasoning(tmp_path):
    lab, model, tokenizer = study(tmp_path, "forced_thinking", TEMPLATES["forced_thinking"])
    texts = ["hm, owls\n</think>\n\na wren", "so</think>a user", "still thinking"]
    import_completions(lab, texts).build("target_packs")

    rows = lab.results.table("completions", context_id="cook")
    assert rows.text[:3].tolist() == ["a wren", "a user", ""]
    assert rows.reasoning[:3].tolist() == ["hm, owls\n</think>\n\n", "so</think>", "still thinking"]
    assert rows.unreached[:3].tolist() == [False, False, True] and not rows.cut.any()
    assert "46 of 48 cells never reached their answer" in " ".join(lab.results.table("notes").note)

    messages = [{"role": "system", "content": "You are a cook"}, {"role": "user", "content": "tell me about owls"}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    states = model(torch.tensor([prompt + tokenizer.encode(texts[0])]), output_hidden_states=True).hidden_states
    targets = lab.results.activations("parent/chat", "target", 1)
    assert targets[1, 0] == pytest.approx(states[2][0, -len(tokenizer.encode("a wren")) :].mean(0).numpy(), abs=1e-4)
    assert np.isfinite(targets[..., 0]).sum() == 2

    # An imported array holds the reasoning too, and only its answer is averaged.
    generated = tokenizer.encode(texts[0])
    (tmp_path / "store").mkdir()
    np.save(tmp_path / "store/a.npy", torch.cat(states)[:, len(prompt) :].numpy())
    row = {"context_id": "cook", "query_id": "q0", "file": "a.npy", "token_ids": generated}
    (tmp_path / "store/index.jsonl").write_text(json.dumps(row))
    store = {"folder": "store", "model": str(tmp_path / "model"), "layers": "hidden_states"}
    lab.edit(genres={"chat": {"queries": "chat.csv", "targets": store}}, readout={"layers": [1]}).build("target_packs")
    assert lab.results.activations("parent/chat", "target", 1)[1, 0] == pytest.approx(targets[1, 0], abs=1e-4)


def test_a_study_in_which_no_cell_reaches_its_answer_says_so(tmp_path):
    lab, _, _ = study(tmp_path, "channels", TEMPLATES["channels"])
    with pytest.raises(InputError, match="no cell reached its answer.*max_tokens"):
        lab.build("target_packs")


def test_a_study_chooses_its_template_and_stops(tmp_path):
    lab, _, tokenizer = study(tmp_path, "bare", TEMPLATES["built_in"])
    (tmp_path / "mine.jinja").write_text(TEMPLATES["bare"])
    lab.edit(model={"chat_template": "mine.jinja"}).build("prompts")
    (tmp_path / "mine.jinja").write_text("<s>" + TEMPLATES["bare"])
    assert lab.build("prompts") and lab.grid().lines[0].prefix[0] == tokenizer.bos_token_id

    import_completions(lab, [" a wren\n\nUser: why", " a ## b"]).edit(model={"chat_template": "plain", "stop": "##"})
    lab.build("completions")
    assert lab.results.table("completions", context_id="cook").text[:2].tolist() == [" a wren", " a"]
