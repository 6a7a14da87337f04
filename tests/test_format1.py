"""A home that release 0.1.0 wrote. tests/data/write_format1_home.sh says how."""

import shutil
import tarfile
from itertools import takewhile
from pathlib import Path

import duckdb
import pandas as pd
import pytest

from ctxq_assets.assets import ASSETS
from ctxq_assets.commands.run import run
from ctxq_assets.commands.status import status
from ctxq_assets.commands.upkeep import gc, verify
from ctxq_assets.lineage.plan import Plan
from ctxq_resources.model import engines, resolving
from ctxq_resources.model.identity import Doubts
from tests.support.lab import Lab
from tests.support.ui import materialize

PROVENANCE = {"settings"}  # it names the release that wrote the tables


@pytest.fixture
def old(tmp_path):
    with tarfile.open(Path(__file__).parent / "data" / "format1-home.tar.xz") as archive:
        archive.extractall(tmp_path / "old", filter="data")
    lab = Lab(tmp_path / "old")
    with duckdb.connect(lab.home / "skill.duckdb", read_only=True) as database:
        names = [name for (name,) in database.sql("SHOW TABLES").fetchall()]
        lab.tables = {name: database.sql(f"FROM {name} ORDER BY ALL").df() for name in names if name not in PROVENANCE}
    return lab


def assert_as_it_was(lab, table, where="true"):
    before = duckdb.from_df(lab.tables[table]).filter(where).df() if where != "true" else lab.tables[table]
    columns = ", ".join(f'"{column}"' for column in before.columns)
    now = lab.results.sql(f"SELECT {columns} FROM {table} WHERE {where} ORDER BY ALL")
    pd.testing.assert_frame_equal(now, before, check_dtype=False, obj=table)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_it_opens_whole_with_no_model_whatever_has_changed_and_is_left_as_it_was(old, monkeypatch):
    for name in ("model", "study.yaml", "study.pins.json"):
        shutil.move(old.folder / name, old.folder.parent)
    for asset in ASSETS:
        monkeypatch.setattr(asset, "version", 99)
    before, results = contents(old.home), old.results
    monkeypatch.setattr(Lab, "results", results)  # one reader makes its private tables once
    for table in old.tables:
        assert_as_it_was(old, table)
    assert results.activations("mixed/tasks", "qry_mix", 2).shape == (7, 4, 32)
    assert results.fitted_map("mixed/chat", "arm_qry_mix").weights["qry_mix"].shape == (3, 3)
    assert results.chart("contrasts").datasets["rows"]
    assert contents(old.home) == before


def test_the_next_run_needs_no_forward_pass_and_its_pin_holds(old, calls, monkeypatch, one_figure):
    monkeypatch.setattr(engines, "load", lambda *_: pytest.fail("the model was loaded"))
    (old.folder / "study.pins.json").unlink()
    before = contents(old.folder)
    status(old.project)
    assert contents(old.folder) == before
    run(old.project, [], [], None, False)
    assert not calls["generated"] and not calls["targets"] and not calls["features"]
    gc(old.project, yes=True, completions=True)
    verify(old.project)
    assert old.project.store.format == 2 and old.build() == []
    frozen = set(Plan(old.project).setups["mixed"].frozen.values())
    pinned = [set(t.query("pinned").input_revision) for t in (old.results.table("lineage"), old.tables["lineage"])]
    assert pinned[1] and pinned[1] <= pinned[0] <= frozen
    assert_as_it_was(old, "completions", "round = 'parent'")
    now, before = (
        table.query("round == 'mixed'").sort_values(["genre", "name"]).value.tolist()
        for table in (old.results.table("contrasts"), old.tables["contrasts"])
    )
    assert now == pytest.approx(before, abs=1e-4)


@pytest.mark.filterwarnings("ignore::ctxq_assets.results.OutOfDateWarning")
def test_a_refused_run_leaves_its_results(old, instance, one_figure):
    assert not materialize(instance, old, ["contrasts"], "parent/chat").success
    assert_as_it_was(old, "skill")


@pytest.mark.parametrize(
    ("doubts", "redone"),
    [
        (Doubts(rows=0), {"targets", "features"}),
        (Doubts(rows=20, answers=20), {"generated", "targets", "features"}),
        (Doubts(rows=400, answers=400), set()),
    ],
)
def test_only_what_it_could_have_got_wrong_is_made_again_and_only_once(old, calls, monkeypatch, doubts, redone):
    monkeypatch.setattr(resolving, "doubts_about", lambda *_: doubts)
    old.build("feature_packs_last")
    assert set(+calls) == redone
    calls.clear()
    old.edit(model={"engine": "transformers"}).build("feature_packs_last")
    assert not +calls


def test_answers_are_cut_at_a_stop_that_it_missed_and_not_generated_again(old, calls, monkeypatch):
    before = old.tables["completions"].query("round == 'parent'").set_index(["genre", "context_id", "query_id"])
    stop = int(next(tokens[2] for tokens in before.token_ids if len(tokens) > 2))
    monkeypatch.setattr(resolving, "_wrapper_stops", lambda _: {stop})
    old.build("completions")
    now = old.results.table("completions", round="parent").set_index(["genre", "context_id", "query_id"])
    assert not calls["generated"]
    for cell, tokens in before.token_ids.items():
        assert list(now.token_ids[cell]) == list(takewhile(lambda token: token != stop, tokens))
