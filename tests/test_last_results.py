"""No run loses results that it does not replace, and no study touches another's."""

import shutil

import duckdb
import pytest

from ctxq_assets.commands.run import run
from ctxq_assets.commands.upkeep import gc, pin
from ctxq_assets.lineage.plan import Plan
from ctxq_assets.results import OutOfDateWarning
from ctxq_assets.tasks import readout_task
from tests.support.lab import Lab, assert_same_tables
from tests.support.ui import materialize


def report(lab):
    return (lab.home / "report" / "index.html").read_text()


def in_the_home_of(first, folder, model):
    folder.mkdir()
    second = Lab(folder, model).edit(readout={"rank": 2})
    second.home = first.home
    return second


@pytest.mark.parametrize(("asset", "partition"), [("contrasts", "parent/chat"), ("figures", None)])
def test_a_run_that_builds_nothing_leaves_the_last_results_and_says_so(
    finished, reference, instance, one_figure, asset, partition
):
    assert materialize(instance, finished.edit(readout={"rank": 2}), [asset], partition).success == (asset == "figures")
    with duckdb.connect(finished.home / "skill.duckdb", read_only=True) as database:
        assert database.execute("SELECT count(*) FROM skill").fetchall() == [(len(reference.results.table("skill")),)]
        settings = dict(database.sql("FROM settings").fetchall())
    assert settings["rank"] == "3" and "`rank` changed" in settings["out of date"]
    assert "These results are out of date" in report(finished) and "Held-out skill" in report(finished)
    gc(finished.project, yes=True, completions=True)
    with pytest.warns(OutOfDateWarning):
        assert_same_tables(finished, reference)
    run(finished.edit(readout={"rank": 3}).project, [], [], None, False)
    assert "out of date" not in report(finished)


@pytest.mark.parametrize(("edit", "cause"), [({"readout": {"rank": 1}}, "`rank` changed"), ({"seed": "x"}, "seed")])
def test_results_whose_study_was_edited_during_the_run_say_so(finished, monkeypatch, one_figure, capsys, edit, cause):
    real = readout_task._draw_layer
    monkeypatch.setattr(readout_task, "_draw_layer", lambda *arguments: finished.edit(**edit) and real(*arguments))
    run(finished.edit(readout={"rank": 2}).project, ["parent"], [], None, False)
    assert "These results are out of date" in capsys.readouterr().out and cause in report(finished)
    with pytest.warns(OutOfDateWarning):
        assert finished.results.table("settings", key="rank").value_text.item() == "2"
        assert len(finished.results.table("contrasts", round="parent"))


def test_a_pinned_round_hides_text_and_names_its_own_layer(finished, one_figure):
    pin(finished.project, "mixed")
    hidden = {"chat": {"queries": "chat.csv", "hide_text": True}}
    finished.edit(genres=hidden, generation={"max_tokens": 3}, readout={"headline_layer": 1}).build(until=None)
    run(finished.project, [], [], None, False)
    answers = finished.results.table("completions")
    assert set(answers["round"]) == {"parent", "mixed"} and answers.hidden.all()
    assert "tell me about" not in report(finished)
    assert "Genre chat, at layer 1" in report(finished) and "(mixed, pinned at layer 2)" in report(finished)


def test_two_studies_of_one_name_keep_their_own_pins_and_revisions(finished, tiny_model, tmp_path):
    pin(finished.project, "mixed")
    finished.edit(readout={"bootstrap": 50}).build()
    second = in_the_home_of(finished, tmp_path / "second", tiny_model)
    second.build()
    assert not Plan(second.project).pins and not second.results.table("lineage").pinned.any()
    gc(second.project, yes=True, completions=True)
    assert finished.build() == [] and finished.results.table("lineage").pinned.any()


def test_a_study_keeps_its_identity_when_moved_and_a_copy_gets_its_own(finished, tmp_path):
    finished.home = shutil.move(finished.home, tmp_path / "home")
    pin(finished.project, "mixed")
    (finished.folder / "study.pins.json").unlink()
    identity = finished.project.study_id
    moved = Lab(shutil.move(finished.folder, tmp_path / "moved"))
    moved.home = finished.home
    moved.edit(readout={"bootstrap": 50}).build()
    assert moved.project.study_id == identity and "mixed" in Plan(moved.project).pins

    copy = Lab(shutil.copytree(moved.folder, tmp_path / "variant"))
    copy.home = moved.home
    copy.edit(readout={"rank": 2}).build()
    gc(copy.project, yes=True, completions=True)
    assert copy.project.study_id != identity and not Plan(copy.project).pins and moved.build() == []


def test_gc_spares_another_studys_unfinished_work(finished, tiny_model, tmp_path, calls):
    second = in_the_home_of(finished, tmp_path / "second", tiny_model)
    second.write_queries("chat", ["one thing", "two things", "three things", "four things"])
    second.build("target_packs")  # its features are captured too, and not yet published
    gc(finished.project, yes=True, completions=True)
    calls.clear()
    assert "target_packs/parent/chat" not in second.build("feature_packs_mix") and not calls
