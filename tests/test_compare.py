"""Compared models, through a whole study: against plain forward passes, and against the study without them."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from ctxq_assets.assets.views import TABLES
from ctxq_assets.assets.views.skill_tables import schema
from ctxq_assets.assets.work.estimate import estimate
from ctxq_assets.catalogue import CATALOGUE
from ctxq_assets.commands import upkeep
from ctxq_assets.lineage.garbage import find_garbage
from ctxq_assets.lineage.look_ahead import with_inputs_read
from ctxq_assets.lineage.plan import Plan
from ctxq_assets.lineage.recording import last_results
from ctxq_assets.report import page
from ctxq_assets.report.figures import FIGURES, draw
from ctxq_assets.report.findings import findings
from ctxq_assets.report.reading import Tables
from ctxq_resources.errors import InputError
from ctxq_resources.model import checkpoint, swapping
from tests.support.lab import CONTEXTS, Lab
from tests.support.page import explorer_data
from tests.support.tiny import save_tiny_model, tiny_tokenizer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # peft's advice on training
OWN_ROUNDS = ["parent", "pooled", "mixed"]


def save_adapter(base, folder, size):
    """Returns the model with the adapter attached, and not merged."""
    torch.manual_seed(1)
    config = LoraConfig(r=2, target_modules=["q_proj", "down_proj"])
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(base), config).eval()
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            weight.data = size * torch.randn_like(weight)
    model.save_pretrained(folder)
    return model


@pytest.fixture(scope="module")
def compared(tmp_path_factory, reference, tiny_model):
    """The reference study, to which two adapters were then added."""
    lab = Lab(shutil.copytree(reference.folder, tmp_path_factory.mktemp("compared") / "copy"))
    lab.tuned = save_adapter(tiny_model, lab.folder / "tuned", 0.1)
    save_adapter(tiny_model, lab.folder / "zero", 0)
    lab.edit(compare={"tuned": {"adapter": "tuned"}, "zero": {"adapter": "zero"}})
    ahead = with_inputs_read(lab.project)
    lab.cost, lab.loads = estimate(ahead, ahead.nodes), []
    with pytest.MonkeyPatch.context() as patch:
        real = checkpoint._whole

        def counted(loader, place, **options):
            if options.get("device_map") != "meta":
                lab.loads.append(place)
            return real(loader, place, **options)

        patch.setattr(checkpoint, "_whole", counted)
        swapping.release()
        lab.built = lab.build(until=None)
    TABLES.refresh(last_results(lab.project))
    return lab


def test_adding_models_builds_only_theirs_and_loads_their_base_once(compared):
    assert {name.split("/")[1].partition(".")[0] for name in compared.built} == {"tuned", "zero"}
    assert len(compared.loads) == 1


def test_the_estimate_counts_every_model_and_the_borrowed_answers(compared):
    cells = 7 * 8
    assert (compared.cost.generated_cells, compared.cost.fitted_layers) == (2 * cells, 2 * 3 * 2)
    assert compared.cost.captured_cells >= 4 * cells


def test_the_first_models_rows_findings_and_figures_stay_as_they_were(compared, reference):
    with Tables(compared.home / "skill.duckdb") as now, Tables(reference.home / "skill.duckdb") as before:
        for table in (table for table, columns in schema(CATALOGUE).items() if "round" in columns):
            sql = f"FROM {table} WHERE round IN ? ORDER BY rowid"
            pd.testing.assert_frame_equal(now(sql, OWN_ROUNDS), before(sql, OWN_ROUNDS))
        for table in ("contexts", "queries"):
            pd.testing.assert_frame_equal(now(f"FROM {table}"), before(f"FROM {table}"))
        heading = "Genre chat, at layer 2"
        assert findings(now)[heading] == findings(before)[heading]
        for name in ("layers", "rounds"):
            drawn, expected = (draw(name, tables).numbers() for tables in (now, before))
            assert [row for row in drawn if row["round"] in OWN_ROUNDS] == expected
        assert {choice["model"] for choice in draw("layers", now).choices[3:]} == {"tuned", "zero"}


def test_a_zero_adapter_changes_nothing(compared):
    shifts = compared.results.table("model_shifts", model="zero")
    assert len(shifts) == 2 * 7 * 8 and shifts[["total", "weights", "text"]].max().max() < 1e-4
    retention = compared.results.table("model_retention", model="zero")
    assert set(retention["round"]) == {f"zero.{name}" for name in OWN_ROUNDS}
    assert retention.retention.tolist() == pytest.approx([1] * len(retention), abs=2e-3)
    differences = compared.results.table("model_contrasts", model="zero")
    assert {"share", "skill", "contrast", "trait_mean"} <= set(differences.kind)
    assert set(differences.verdict) <= {"inconclusive", "withheld"}


def test_the_shifts_equal_plain_forward_passes(compared, tiny_model):
    grid, results = compared.grid(), compared.results
    answers = results.table("completions").set_index(["round", "context_id", "query_id"]).token_ids
    base = AutoModelForCausalLM.from_pretrained(tiny_model)

    @torch.no_grad()
    def target(model, round_, context, query):
        answer = answers[round_, grid.contexts[context], grid.queries[query]].tolist()
        tokens = torch.tensor([[*grid.prompt(context, query).tokens, *answer]])
        return model(tokens, output_hidden_states=True).hidden_states[2][0, -len(answer) :].mean(0)

    unit = torch.pdist(torch.stack([target(base, "parent", 0, query) for query in range(8)])).square().mean().sqrt()
    shifts = results.table("model_shifts", model="tuned", layer=1).set_index(["context_id", "query_id"])
    assert (shifts.text > 0.1).any() and (shifts.weights > 0.01).all()
    for context, query in [(0, 0), (2, 5), (3, 1), (5, 7), (6, 3)]:
        own, borrowed = (target(base, round_, context, query) for round_ in ("parent", "tuned.parent"))
        theirs = target(compared.tuned, "tuned.parent", context, query)
        expected = [float(vector.norm() / unit) for vector in (theirs - own, theirs - borrowed, borrowed - own)]
        row = shifts.loc[grid.contexts[context], grid.queries[query]]
        assert [row.total, row.weights, row.text] == pytest.approx(expected, abs=1e-4)
    ranked = results.table("model_context_shifts", model="tuned", layer=1).sort_values("rank")
    by_hand = (shifts.total**2).groupby("context_id").mean().pow(0.5).sort_values(ascending=False)
    assert ranked.context_id.tolist() == by_hand.index.tolist()
    assert ranked.total.tolist() == pytest.approx(by_hand.tolist())


def test_each_difference_is_of_the_two_models_own_figures(compared):
    for kind, table, name, value in (("skill", "skill", "arm", "skill"), ("contrast", "contrasts", "name", "value")):
        rows = compared.results.sql(
            f"""SELECT d.value, b.{value} - a.{value} AS expected FROM model_contrasts d
                JOIN {table} b ON (b.round, b.{name}) = (d.round, d.name) AND b.headline
                JOIN {table} a ON ('tuned.' || a.round, a.{name}) = (d.round, d.name) AND a.headline
                WHERE d.headline AND kind = '{kind}'"""
        )
        assert len(rows) >= 9 and rows.value.tolist() == pytest.approx(rows.expected.tolist(), abs=1e-9)
    shares = compared.results.table("variance_shares", layer=2, space="ambient").set_index("round").interaction
    row = compared.results.table("model_contrasts", model="tuned", kind="share", name="interaction", layer=2).iloc[0]
    assert (row["first"], row.second) == pytest.approx((shares["parent"], shares["tuned.parent"]))


def test_an_adapter_equals_its_merged_weights(compared, tmp_path):
    lab = Lab(shutil.copytree(compared.folder, tmp_path / "copy"))
    merged = get_peft_model(
        AutoModelForCausalLM.from_pretrained(compared.loads[0]), compared.tuned.peft_config["default"]
    )
    merged.load_state_dict(compared.tuned.state_dict())
    merged.merge_and_unload().save_pretrained(lab.folder / "merged")
    tiny_tokenizer().save_pretrained(lab.folder / "merged")
    lab.edit(compare={"merged": {"name": "merged"}}).build("target_packs")
    for layer in range(3):
        targets = [lab.results.activations(f"{name}.parent/chat", "target", layer) for name in ("tuned", "merged")]
        np.testing.assert_allclose(*targets, atol=1e-4)


def test_the_report_shows_every_cells_answers_unless_they_are_hidden(compared, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "FIGURES", {"model_shifts": FIGURES["model_shifts"]})
    lab = Lab(shutil.copytree(compared.folder, tmp_path / "copy"))

    def written():
        TABLES.refresh(last_results(lab.project))
        found = page.write_report(lab.home / "skill.duckdb", tmp_path / "report.html")
        html = (tmp_path / "report.html").read_text()
        return found, html, explorer_data(html)

    summary, html, cells = written()
    assert lab.results.chart("model_shifts").to_dict(validate=True)["datasets"]["rows"]
    assert summary.further_answers[1].brief == "Model `zero`: It does not move the answer activations."
    assert 'data-name="model_shifts"' in html and [sheet["model"] for sheet in cells["sheets"]][1:] == ["tuned", "zero"]
    row = lab.results.table("completions", round="tuned.parent", context_id="cook", query_id="q5").iloc[0]
    ((text, _, remark),) = cells["sheets"][1]["answers"][2 * 8 + 5]
    assert (cells["texts"][text], cells["texts"][remark]) == (row.text, "Cut at the token cap.")
    lab.edit(genres={"chat": {"queries": "chat.csv", "hide_text": True}}).build(until=None)
    _, html, cells = written()
    assert not any(samples for sheet in cells["sheets"] for samples in sheet["answers"]) and "tell me about" not in html


def test_a_pin_holds_a_compared_round_and_gc_keeps_what_it_needs(compared, tmp_path, tiny_model):
    lab = Lab(shutil.copytree(compared.folder, tmp_path / "copy"))
    upkeep.pin(lab.project, "tuned.pooled")
    assert not Plan(lab.project).behind and not find_garbage(lab.project, include_costly=True).revisions
    save_adapter(tiny_model, lab.folder / "tuned", 0.2)
    behind = {node.round for node in Plan(lab.project).behind}
    assert behind == {"tuned.parent"}
    lab.write_queries("chat", [f"what is {number}" for number in range(8)])
    assert lab.state("contrasts/tuned.mixed/chat").status == "current"


def test_a_model_of_another_shape_gets_what_makes_sense_and_the_report_says_why(lab):
    other = save_tiny_model(lab.folder / "other", "gemma2", hidden_size=16, num_hidden_layers=6, layer_types=None)
    tokenizer = tiny_tokenizer("bare")
    swapped = json.loads(tokenizer.backend_tokenizer.to_str().replace("<think>", "<ponder>"))
    tokenizer.save_pretrained(other)
    (other / "tokenizer.json").write_text(json.dumps(swapped))
    lab.write_contexts(CONTEXTS[:4])  # two families have few folds to fit
    np.save(lab.folder / "direction.npy", np.ones(32))
    (lab.folder / "scores.csv").write_text("context_id,query_id,score\ncook,q1,1\n")
    traits = {
        "along": {"direction": "direction.npy", "layers": "block_outputs"},
        "judged": {"scores": "scores.csv"},
        "vowel": {"pattern": "[aeiou]"},
    }
    readout = {"layers": [0], "headline_layer": 0}
    lab.edit(compare={"other": "other"}, traits=traits, readout=readout, generation={"temperature": 1, "samples": 2})
    lab.build(until=None)
    differences = lab.results.table("model_contrasts")
    assert set(zip(differences.layer, differences.compared_layer)) == {(0, 1)}
    assert {"share", "skill", "contrast", "trait_skill"} <= set(differences.kind)
    assert "noise" in set(differences.name) and set(differences[differences.kind == "trait_mean"].trait) == {"vowel"}
    assert lab.results.table("model_shifts").empty and lab.results.table("model_retention").empty
    with Tables(lab.home / "skill.duckdb") as tables:
        notes = "\n".join(findings(tables)["What is left out, pinned or in doubt"])
    assert "has another vocabulary, and is 16 wide rather than 32, and has 6 layers rather than 3" in notes
    assert "Model other: The trait `judged` is left out: its scores are of the first model's answers." in notes
    assert "Model other: The trait `along` is left out" in notes


def test_an_entry_inherits_the_models_keys_but_not_those_of_its_files(lab):
    model = {"name": "a/b", "revision": "v1", "adapter": "x", "trust_remote_code": True, "dtype": "float16"}
    study = lab.edit(model=model, compare={"bare": {"adapter": None}, "other": "c/d"}).project.study
    assert study.compare["bare"] == study.model.model_copy(update={"adapter": None})
    other = study.compare["other"]
    assert (other.revision, other.adapter, other.trust_remote_code, other.dtype) == (None, None, False, "float16")
    assert type(study)(**study.model_dump()).model_dump() == study.model_dump()


def test_a_bad_entry_is_named_before_any_costly_work(lab, calls):
    with pytest.raises(InputError, match="line .*compare.tuned.adaptor: unknown key. Did you mean `adapter`"):
        _ = lab.edit(compare={"tuned": {"adaptor": "x"}}).project
    with pytest.raises(InputError, match="compare.tuned: model.adapter: `./absent` is not a folder"):
        lab.edit(compare={"tuned": {"adapter": "./absent"}}).build()
    assert not calls
