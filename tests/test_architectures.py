import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from ctxq_resources.model.checkpoint import load_network
from ctxq_resources.model.decode import Decode
from ctxq_resources.model.identity import Location
from ctxq_resources.model.loaded import LoadedModel
from ctxq_resources.model.resident import release
from tests.support.lab import Lab, assert_same_tables
from tests.support.plain_model import PlainModel
from tests.support.tiny import ARCHITECTURES, save_tiny_model


def expected_reads(plain, grid, context, query, answer):
    """By round and part: (layers, hidden)."""

    def states(line, hidden=False, answer=()):
        suffix, header = grid.suffixes[line.suffixes[query]]
        c, end = len(line.prefix), len(line.prefix) + len(suffix)
        values = plain.states([*line.prefix, *suffix, *answer], c * hidden)[1:]
        return {"C": values[:, :c], "Q": values[:, c : end - header], "all": values[:, :end], "answer": values[:, end:]}

    full = states(grid.lines[context], answer=answer)
    reads = {("mixed", "qry_mix"): full["Q"].mean(1)} | (
        {("parent", "target"): full["answer"].mean(1)} if answer else {}
    )
    forms = {"ctx": (full["C"], full["C"]), "full": (full["all"], full["all"])}
    queries = {part: states(line) for part, line in grid.alone.items()}
    if "qry_iii" not in grid.left_out:
        queries["qry_iii"] = states(grid.lines[context], hidden=True)
    for part, (whole, span) in (forms | {part: (s["all"], s["Q"]) for part, s in queries.items()}).items():
        reads |= {("parent", part): whole[:, -1], ("pooled", part): span.mean(1)}
    return reads | {("no_sink", "ctx"): full["C"][:, min(1, full["C"].shape[1] - 1) :].mean(1)}


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_stored_answers_and_activations_equal_plain_transformers(tmp_path, architecture):
    folder = save_tiny_model(tmp_path / "model", architecture)
    lab = Lab(tmp_path, folder).edit(rounds={"no_sink": {"parent": "pooled", "summary": {"skip": 1}}})
    lab.build("feature_packs_mix")
    plain, results = PlainModel(folder), lab.results
    grid, stored = lab.grid(), {}
    answers = results.table("completions").set_index(["context_id", "query_id"]).token_ids
    for context, query in [(c, (c + shift) % 8) for c in range(len(grid.contexts)) for shift in (0, 3)]:
        prompt, answer = grid.prompt(context, query), list(answers[grid.contexts[context], grid.queries[query]])
        assert answer == plain.greedy([*prompt.prefix, *prompt.suffix], 4, grid.model.stop_ids[0])
        for (round_, part), expected in expected_reads(plain, grid, context, query, answer).items():
            if (round_, part) not in stored:
                stored[round_, part] = np.stack([results.activations(f"{round_}/chat", part, i) for i in range(3)])
            row = np.broadcast_to(stored[round_, part], (3, len(grid.contexts), 8, 32))[:, context, query]
            error = np.linalg.norm(row - expected, axis=1) / np.linalg.norm(expected, axis=1)
            assert error.max() < 1e-4, (round_, part)
    gates = results.table("gates")
    assert set(gates.status) == {"passed"} and "capture_identity" in set(gates.gate)
    if architecture in ("qwen2", "gpt2"):  # a masked query depends on its context's length only with absolute positions
        assert stored["parent", "qry_iii"].shape[1] == {"qwen2": 1, "gpt2": 7}[architecture]
    assert ("qry_iii" in grid.left_out) == (architecture == "lfm2")


def test_a_template_with_no_empty_system_turn_gives_contrasts_without_one(tmp_path):
    lab = Lab(tmp_path, save_tiny_model(tmp_path / "model", "llama")).edit(readout={"layers": [2]})
    lab.build()
    assert "arm_qry_i" not in set(lab.results.table("skill").arm)
    assert set(lab.results.table("contrasts", round="parent").name) == {"interaction_ii", "context_vs_query_ii"}
    assert lab.results.table("notes").note.str.contains("`qry_i` is left out.*its own text").any()


def test_empty_answers_are_left_out_and_counted(tmp_path, reference):
    first = reference.results.table("completions").token_ids.str[0].value_counts()
    stop = int(first[first < 10].index[0])
    lab = Lab(tmp_path, save_tiny_model(tmp_path / "model", eos_token_id=[2, stop])).edit(readout={"layers": [2]})
    lab.build()
    answers = lab.results.table("completions")
    assert answers["empty"].sum() >= first[stop] and not any(stop in tokens for tokens in answers.token_ids)
    cells = lab.results.table("cell_skill", round="mixed", arm="arm_qry_mix", regime="both_unseen")
    assert len(cells) == 56 - answers["empty"].sum()
    assert np.isnan(lab.results.activations("parent/chat", "target", 0)[..., 0]).sum() == answers["empty"].sum()


def test_running_out_of_memory_shrinks_the_batch(lab, reference, monkeypatch):
    real, real_fill, refused = LoadedModel.prefill, Decode.fill, []

    def prefill(self, prefix, tails, **options):
        if len(tails) > 3:
            refused.append(len(tails))
            raise torch.OutOfMemoryError
        return real(self, prefix, tails, **options)

    def fill(self, *arguments):
        if len(self.owners) > 2:
            raise torch.OutOfMemoryError
        real_fill(self, *arguments)

    monkeypatch.setattr(LoadedModel, "prefill", prefill)
    monkeypatch.setattr(Decode, "fill", fill)
    lab.build()
    release()  # or later tests would inherit the small batch
    assert refused
    assert_same_tables(lab, reference)


def test_a_model_that_a_device_map_spreads_gives_the_same_results(lab, reference, monkeypatch, tmp_path):
    """With no GPU, the disk stands in for a second device: Accelerate's hooks then move a block's weights."""
    real, loaded = AutoModelForCausalLM.from_pretrained, []

    def spread(*arguments, device_map, **options):
        assert device_map == "auto"
        places = dict.fromkeys(["model.embed_tokens", "model.norm", "model.rotary_emb", "lm_head"], "cpu")
        places |= {f"model.layers.{layer}": place for layer, place in enumerate(["cpu", "disk", "cpu"])}
        loaded.append(real(*arguments, device_map=places, offload_folder=tmp_path / "offload", **options))
        return loaded[-1]

    lab.edit(model={"device_map": "auto"}).build("prompts")
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", spread)
    lab.build()
    network, _ = loaded[0]
    assert next(network.model.layers[1].parameters()).device.type == "meta"
    assert_same_tables(lab, reference)


def test_remote_code_is_off_unless_asked_for(tmp_path):
    folder = save_tiny_model(tmp_path / "model")
    config = folder / "config.json"
    config.write_text(config.read_text().replace('"qwen2"', '"custom", "auto_map": {"AutoConfig": "custom.Config"}'))
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(Exception, match="trust_remote_code: true"):
        Lab(tmp_path, folder).build("battery")
    assert not (tmp_path / "ran").exists()


def test_no_layer_is_replaced_by_a_kernel_from_the_hub(reference, tiny_model):
    network = load_network(reference.grid().model, Location(str(tiny_model)), None)
    assert network.use_kernels is False


def test_answer_text_is_the_decoded_ids(reference, tiny_model):
    tokenizer = AutoTokenizer.from_pretrained(tiny_model)
    assert all(
        row.text == tokenizer.decode(row.token_ids) for row in reference.results.table("completions").itertuples()
    )
