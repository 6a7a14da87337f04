import json
import shutil
from dataclasses import replace

import pandas as pd
import pytest
import yaml

from ctxq_assets.assets import ASSETS
from ctxq_assets.assets.completions import completions_node
from ctxq_assets.assets.work.model import CaptureAsset
from ctxq_assets.commands.run import run
from ctxq_assets.commands.status import status
from ctxq_assets.commands.upkeep import gc, pin, unpin, verify
from ctxq_assets.lineage.asset import Asset
from ctxq_assets.lineage.build import build
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.plan import Plan
from ctxq_assets.lineage.rows import columns
from ctxq_assets.lineage.run import Run
from ctxq_assets.results import Results
from ctxq_assets.tasks import model_task
from ctxq_resources.compute.protocol import ThisMachine
from ctxq_resources.errors import CtxqError, StoreError
from ctxq_resources.gates import require
from ctxq_resources.store.revisions import Output
from tests.support.lab import CONTEXTS, TOPICS, assert_same_tables
from tests.support.tiny import save_tiny_model

NINE_QUERIES = [f"tell me about {topic}" for topic in (TOPICS[8], *TOPICS[:8])]


def assets(built):
    return {name.partition("/")[0] for name in built}


def test_each_cell_is_generated_and_captured_once_and_rounds_share_their_fits(lab, calls):
    lab.edit(regeneration=0).build("feature_packs_last")
    after_targets = dict(calls)
    lab.build()
    assert calls == after_targets | {"fitted": 2, "drawn": 2}
    assert calls["generated"] == calls["targets"] == 56
    assert lab.build() == []


def test_lineage_records_the_revisions_that_were_read(reference):
    lineage = reference.results.table("lineage", asset="fits", partition="mixed/chat")
    read = dict(zip(lineage.input_asset + "/" + lineage.input_partition, lineage.input_revision))
    for name in ("target_packs/parent/chat", "feature_packs_pool/pooled/chat", "feature_packs_mix/mixed/chat"):
        assert read[name] == reference.state(name).manifest.revision


def test_a_new_null_seed_refits_nothing(finished, reference, calls):
    assert assets(finished.edit(readout={"null_seed": 1}).build()) == {"nulls", "contrasts"}
    assert calls == {"drawn": 2}
    assert not finished.results.table("nulls").skill.equals(reference.results.table("nulls").skill)


def test_an_added_layer_fits_only_that_layer(finished, calls):
    finished.edit(readout={"layers": [0, 1, 2]}).build()
    assert calls == {"fitted": 1, "drawn": 1}


def test_a_file_saved_anew_changes_nothing_downstream(finished):
    path = finished.folder / "chat.csv"
    path.write_bytes(path.read_text().replace("\n", "\r\n").replace(",", ";").encode("utf-8-sig"))
    assert assets(finished.build()) == {"battery", "queries", "prompts"}


def test_added_queries_and_contexts_cost_only_their_cells(finished, calls):
    finished.write_queries("chat", NINE_QUERIES)  # every old query now has another id and position
    finished.build("feature_packs_mix")
    assert calls == {"generated": 7, "targets": 7, "features": 7 * 3 + 6}
    calls.clear()
    finished.write_contexts([{"id": "new", "family": "chat", "system": "Rhyme"}, *CONTEXTS])
    finished.build("feature_packs_mix")
    assert calls == {"generated": 9, "targets": 9, "features": 9 * 3 + 2}


def test_rounds_from_the_study_file_do_only_what_they_change(finished, calls):
    no_sink = {"parent": "pooled", "summary": {"skip": 1}, "contrasts": {"sink": "arm_full - pooled/arm_full"}}
    finished.edit(rounds={"no_sink": no_sink}).build()
    assert calls["features"] and not calls["generated"] and not calls["targets"]
    contrasts, skill = (finished.results.table(name, layer=2, headline=True) for name in ("contrasts", "skill"))
    full = skill[skill.arm == "arm_full"].set_index("round").skill
    own = contrasts[contrasts["round"] == "no_sink"].set_index("name").value
    assert set(own.index) == {"sink", "interaction", "context_vs_query"}
    assert own["sink"] == pytest.approx(full["no_sink"] - full["pooled"])

    calls.clear()
    arms = {"arm_ctx": None, "wide": ["ctx", "qry_i", "full"]}
    finished.edit(rounds={"ruled": {"selection": 10, "arms": arms}}).build()
    assert calls == {"fitted": 2, "drawn": 2}
    assert set(finished.results.table("penalties", round="ruled").penalty) == {10}

    finished.edit(rounds={"terse": {"generation": {"max_tokens": 2}, "arms": ["arm_ctx"]}}).build()
    assert calls["generated"] == 56 + 2 and not calls["features"]
    assert finished.results.table("completions", round="terse").token_ids.map(len).max() == 2


def test_status_says_what_is_stale_and_why_and_writes_nothing(finished, capsys):
    finished.write_queries("chat", NINE_QUERIES)
    before = sorted(finished.home.rglob("*"))
    status(finished.project)
    printed = capsys.readouterr().out
    assert "chat.csv changed" in printed and "To generate: 7 cells, up to 28 tokens" in printed
    assert sorted(finished.home.rglob("*")) == before
    finished.build("prompts")
    finished.edit(generation={"max_tokens": 3})
    assert "`max_tokens`" in finished.state("completions/parent/chat").reason


def test_a_pinned_round_keeps_its_revisions_until_the_pin_is_undone(finished, reference, calls):
    pin(finished.project, "mixed")
    frozen = json.loads((finished.folder / "study.pins.json").read_text())["mixed"]["revisions"]
    assert {"battery", "completions/parent/chat", "fits/pooled/chat"} <= set(frozen)
    finished.write_queries("chat", NINE_QUERIES)
    built = finished.edit(generation={"max_tokens": 3}, readout={"rank": 2}).build()
    assert "fits/pooled/chat" in built and not any("mixed" in name for name in built)
    gc(finished.project, yes=True, completions=True)

    calls.clear()
    child = {"parent": "mixed", "selection": 1, "contrasts": {"rule": "arm_qry_mix - pooled/arm_full"}}
    finished.edit(rounds={"child": child}).build()
    assert calls == {"fitted": 2, "drawn": 2}
    pd.testing.assert_frame_equal(*(lab.results.table("contrasts", round="mixed") for lab in (finished, reference)))
    lineage = finished.results.table("lineage", partition="child/chat", pinned=True)
    assert len(lineage) and set(lineage.input_revision) <= set(frozen.values())
    sizes = [finished.results.table(table).groupby("round").size().to_dict() for table in ("queries", "completions")]
    assert sizes == [{"parent": 9, "mixed": 8}, {"parent": 63, "mixed": 56}]
    assert finished.results.activations("mixed/chat", "target", 1).shape[1] == 8
    assert finished.results.activations("pooled/chat", "target", 1).shape[1] == 9

    unpin(finished.project, "mixed")
    assert (
        finished.state("fits/mixed/chat").status == "stale"
        and "mixed" not in (finished.folder / "study.pins.json").read_text()
    )


def test_a_rebuild_with_other_content_never_satisfies_a_pin(finished):
    pin(finished.project, "mixed")
    lost = finished.state("completions/parent/chat").manifest.files["answers"]
    store = finished.project.store
    answers = store.get_json(lost)
    for name in store.records("shards/answers"):
        store.put_record(
            name, {"files": {"answers": store.put_json({key: [9, 9 + i] for i, key in enumerate(answers)})}}
        )
    store.backend.delete(f"blobs/{finished.state('target_packs/parent/chat').manifest.files['index']}")
    store.backend.delete(f"blobs/{lost}")
    with pytest.raises(CtxqError, match="lacks target_packs/parent/chat at its pinned revision"):
        finished.build()
    assert finished.state("fits/pooled/chat").status == "current"
    assert finished.results.table("skill", round="mixed").empty


def test_a_file_that_changes_after_it_was_fingerprinted_is_not_stored(lab):
    project = lab.project
    Plan(project).state(Node("battery"))
    lab.write_queries("chat", NINE_QUERIES)
    with pytest.raises(CtxqError, match="changed while it was being read"):
        build(project, Node("battery"), Run(ThisMachine(), []))


def test_changed_weights_make_everything_stale(lab, tmp_path):
    folder = save_tiny_model(tmp_path / "own")
    lab.edit(model={"name": "own"}).build("completions")
    before = lab.results.table("completions").text.tolist()
    save_tiny_model(folder, seed=1)
    assert "completions/parent/chat" in lab.build("completions")
    assert lab.results.table("completions").text.tolist() != before


def test_gc_shows_then_drops_only_what_nothing_needs(finished, calls, capsys):
    old = finished.state("fits/parent/chat").manifest.revision
    finished.edit(generation={"max_tokens": 3}).build(until=None)
    files = set(finished.home.rglob("*.*"))
    gc(finished.project, yes=False, completions=False)
    assert old in capsys.readouterr().out and set(finished.home.rglob("*.*")) == files
    gc(finished.project, yes=True, completions=False)
    verify(finished.project)
    assert set(finished.home.rglob("*.*")) < files and finished.build() == []
    calls.clear()
    finished.edit(generation={"max_tokens": 4}).build(until=None)
    assert not calls["generated"] and calls["fitted"]
    gc(finished.project, yes=True, completions=True)
    finished.edit(generation={"max_tokens": 3}).build("completions")
    assert calls["generated"] == 56


def test_gc_keeps_work_in_flight(lab, calls):
    lab.build("target_packs")  # the features are captured, and not yet published
    gc(lab.project, yes=True, completions=True)
    calls.clear()
    lab.build("feature_packs_mix")
    assert not calls


def test_a_home_can_be_moved_away_from_its_study(finished, reference, tmp_path):
    moved = shutil.move(finished.home, tmp_path / "it's moved")
    shutil.rmtree(finished.folder)
    (moved / "skill.duckdb").unlink()
    pd.testing.assert_frame_equal(Results(moved).table("skill"), reference.results.table("skill"))


def test_a_store_from_a_newer_format_is_refused(finished):
    finished.project.store.put_record("format", {"format": 3})
    with pytest.raises(StoreError, match="format 3.*Upgrade ctxq"):
        Plan(finished.project)


def test_raising_one_version_redoes_that_assets_work(finished, monkeypatch, calls):
    assets = finished.project.assets
    for owner, work in [(assets["nulls"], "drawn"), (assets["fits"], "fitted"), (assets["completions"], "generated")]:
        calls.clear()
        monkeypatch.setattr(owner, "version", 99)
        finished.build(owner.name)
        assert set(+calls) == {work}
    calls.clear()
    monkeypatch.setattr(CaptureAsset, "version", 99)
    finished.build("feature_packs_mix")
    assert calls["targets"] >= 56 and calls["features"]


def test_the_masked_querys_rows_follow_from_its_own_prompts(lab, reference, monkeypatch):
    """A longer context in another study's trial, with another outcome, must not reach this one."""
    real = model_task.probe_mask
    with monkeypatch.context() as patch:
        patch.setattr(model_task, "probe_mask", lambda *arguments: replace(real(*arguments), drift=1))
        lab.write_contexts([*CONTEXTS, {"id": "longest", "family": "chat", "system": "tell me " * 60}])
        lab.build("feature_packs_last")
    assert lab.results.activations("parent/chat", "qry_iii", 1).shape[0] == 8
    lab.write_contexts(CONTEXTS)
    lab.build("feature_packs_last")
    assert lab.results.activations("parent/chat", "qry_iii", 1).shape[0] == 1


def test_reordering_filtered_genres_makes_their_queries_stale(lab):
    lab.write_queries("other", [f"tell me about {topic}" for topic in TOPICS[4:]])
    genres = {name: {"queries": f"{name}.csv", "filter": True} for name in ("chat", "other")}
    for order in (["chat", "other"], ["other", "chat"]):
        study = yaml.safe_load(lab.path.read_text()) | {"genres": {name: genres[name] for name in order}}
        lab.path.write_text(yaml.safe_dump(study, sort_keys=False))
        lab.build("prompts")
        assert lab.results.table("queries").genre.value_counts().to_dict() == dict(zip(order, (8, 4)))


def test_a_new_asset_needs_only_its_class_and_a_place_in_the_list(finished, monkeypatch, one_figure):
    class AnswerCount(Asset):
        name, description, group, version = "answer_count", "How many answers there are.", "readout", 1
        gates = {"some": "There is an answer."}
        tables = {"answer_count": columns("round genre answers:int")}

        def inputs(self, node, study, round_):
            return [completions_node(round_, node.genre)]

        def build(self, step, run):
            count = step.load(completions_node(step.round, step.node.genre)).info["answers"]
            return Output({}, {"answers": count}, [require("some", [] if count else ["none"], "there are")])

        def rows(self, step, manifest):
            yield "answer_count", [manifest.info]

    ASSETS.append(AnswerCount())
    try:
        run(finished.project, [], [], None, False)
        assert finished.results.table("answer_count", round="mixed").answers.tolist() == [56]
        assert len(finished.results.table("gates", gate="some")) == 3
        gc(finished.project, yes=True, completions=True)
        assert finished.build() == []
    finally:
        ASSETS.pop()


def test_a_copied_study_is_current(finished, reference):
    assert finished.build() == []
    assert_same_tables(finished, reference)
