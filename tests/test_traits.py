import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import save_file

from ctxq_assets.assets.fits import fits_node
from ctxq_assets.assets.traits import stored_traits
from ctxq_assets.assets.work.estimate import estimate
from ctxq_assets.inputs.directions import read_direction
from ctxq_assets.lineage.plan import Plan
from ctxq_assets.lineage.step import Step
from ctxq_assets.report.findings import findings
from ctxq_assets.report.reading import Tables
from ctxq_assets.tasks import trait_fits
from ctxq_assets.tasks.targets import TargetPack
from ctxq_resources.errors import InputError
from tests.support.lab import CONTEXTS, Lab

pytestmark = pytest.mark.xdist_group("traits")
BY_CONTEXT = np.array([0.0, 1, 5, -3, 2, -4, -1])
BY_QUERY = np.array([1.0, -2, 3, 0, -1, 2, -4, 1])
PLANTED = {
    "context": BY_CONTEXT[:, None] + 0 * BY_QUERY,
    "query": 0 * BY_CONTEXT[:, None] + BY_QUERY,
    "interaction": np.outer(BY_CONTEXT, BY_QUERY),
}


def score_rows(values):
    rows = [(c["id"], f"q{q}", value) for c, line in zip(CONTEXTS, values) for q, value in enumerate(line)]
    return pd.DataFrame(rows, columns=["context_id", "query_id", "score"])


def stored(lab):
    return stored_traits(Step(Plan(lab.project), fits_node("parent", "chat")))


@pytest.fixture(scope="module")
def planted(tmp_path_factory, reference):
    lab = Lab(shutil.copytree(reference.folder, tmp_path_factory.mktemp("traits") / "copy"))
    for name, values in PLANTED.items():
        score_rows(values).to_csv(lab.folder / f"{name}.csv", index=False)
    traits = {name: {"scores": f"{name}.csv"} for name in PLANTED} | {"cook": {"contexts": "cook", "against": "none"}}
    lab.edit(traits=traits, default_context="none").build("traits")
    return lab


@pytest.fixture
def copy(planted, tmp_path):
    return Lab(shutil.copytree(planted.folder, tmp_path / "copy"))


def test_planted_traits_come_back(planted):
    shares = planted.results.table("trait_shares").set_index("trait")
    for name in PLANTED:
        assert shares.loc[name, name] > 0.95, name
    contexts = planted.results.table("trait_contexts", trait="context")
    assert contexts["mean"].tolist() == BY_CONTEXT.tolist() == contexts.rise.tolist()
    skill = (
        planted.results.table("trait_skill", round="parent", regime="unseen_query").set_index(["trait", "arm"]).skill
    )
    assert skill["context", "arm_ctx"] > 0.3 > abs(skill["context", "arm_qry_i"])
    assert skill["context", "text"] > 0.8 and skill["query", "arm_ctx"] < 0.01
    with Tables(planted.home / "skill.duckdb") as tables:
        said = str(findings(tables))
    assert "Trait `context`: the context accounts for 100%" in said and "raised most by `cook` (+5" in said
    for name in ("trait_cells", "trait_contexts", "trait_predicted"):
        assert planted.results.chart(name).to_dict()["datasets"]["rows"]


def test_a_trait_is_read_out_as_evaluate_reads_its_values(planted):
    from ctxq_assets.readout import evaluate

    results, labels = planted.results, planted.results.labels("parent/chat")
    features = {"full": results.activations("parent/chat", "full", 2)}
    options = {"families": labels["families"], "query_folds": labels["query_folds"], "rank": 3, "selection": "press"}
    expected = evaluate(PLANTED["interaction"], features, {"full": ["full"]}, permutations=20, **options)
    row = results.table("trait_skill", round="parent", trait="interaction", arm="arm_full", headline=True).iloc[0]
    assert (row.skill, row.p_value) == pytest.approx((expected.skill["full"], expected.p_value["full"]), abs=1e-4)
    cells = results.table("trait_cells", round="parent", trait="interaction")
    assert np.square(cells.predicted - cells.value).to_numpy() == pytest.approx(expected.ss_res["full"].ravel(), 1e-2)


def test_shuffled_scores_change_nothing_and_a_new_trait_refits_no_other(copy, planted, calls, monkeypatch):
    fitted, fit_trait = [], trait_fits.fit_trait
    monkeypatch.setattr(trait_fits, "fit_trait", lambda *given: fitted.append(given[1]) or fit_trait(*given))
    score_rows(PLANTED["interaction"]).sample(frac=1, random_state=0).to_csv(copy.folder / "interaction.csv")
    copy.results.direction("parent/chat", "cook").save(copy.folder / "cook.pt")
    built = copy.edit(traits={"again": {"direction": "cook.pt", "layers": "block_outputs"}}).build("traits")

    assert {name.partition("/")[0] for name in built} == {"traits"} and not calls
    assert len(fitted) == 3 and all(trait.direction is not None for trait in fitted)  # one for each round
    before, after = (lab.results.table("trait_skill", trait="interaction") for lab in (planted, copy))
    pd.testing.assert_frame_equal(before, after)
    values = stored(copy)
    assert values["again"].values == pytest.approx(values["cook"].values, abs=1e-5)


def test_held_out_cells_change_no_derived_direction(planted, monkeypatch):
    from ctxq_assets.assets.traits.measuring import Measurer

    before, held_out = stored(planted)["cook"], np.array(planted.grid().folds) == 0
    targets = np.array(planted.results.activations("parent/chat", "target", 2))
    difference = (targets[2] - targets[0])[~held_out].mean(0)
    assert before.direction_for(0) == pytest.approx(difference / np.linalg.norm(difference), abs=1e-5)
    targets[:, held_out] += np.random.default_rng(0).standard_normal(targets[:, held_out].shape)
    monkeypatch.setattr(TargetPack, "layer", lambda *_: targets)
    after = Measurer(Step(Plan(planted.project), fits_node("parent", "chat"))).all()["cook"].trait
    assert np.array_equal(after.direction_for(0), before.direction_for(0))
    assert not np.allclose(after.direction_for(1), before.direction_for(1))


def test_unknown_and_missing_ids_are_reported(copy):
    rows = score_rows(PLANTED["query"])
    rows.loc[3, "context_id"] = "nobody"
    rows.to_csv(copy.folder / "query.csv", index=False)
    copy.build("traits")
    notes = " ".join(copy.results.table("notes").note)
    assert "query.csv" in notes and "`nobody`" in notes and "context `none` with query `q3`" in notes
    assert len(copy.results.table("trait_cells", round="parent", trait="query")) == 55


@pytest.mark.parametrize(
    ("trait", "file", "complaint"),
    [
        ({"direction": "d.npy"}, "", "needs `layers`"),
        ({"direction": "d.npy", "layers": "block_outputs"}, "", r"shape \(5, 3\).*another model"),
        ({"contexts": "cok", "against": "none"}, "", "no context `cok`"),
        ({"pattern": "("}, "", "not a regular expression"),
        ({"scores": "s.csv"}, "context_id,query_id,score\nnone,q0,high\n", "s.csv.*2.*must be a number"),
        ({"scores": "s.csv"}, "context_id,query_id,score\nnone,q0,1\nnone,q0,2\n", "3.*also at.*2"),
        ({"scores": "s.csv"}, "context_id,query_id,score\n0,0,1\n", "no row gives a score"),
    ],
)
def test_a_bad_trait_is_refused_before_any_costly_work(lab, trait, file, complaint):
    lab.build("prompts")
    np.save(lab.folder / "d.npy", np.ones((5, 3)))
    (lab.folder / "s.csv").write_text(file)
    with pytest.raises(InputError, match=complaint):
        plan = Plan(lab.edit(traits={"bad": trait}).project)
        estimate(plan, plan.nodes)


def test_each_form_of_direction_file_gives_the_same_block(tmp_path):
    states = np.random.default_rng(0).standard_normal((5, 6))
    torch.save({"vector": torch.tensor(states), "note": "mine"}, tmp_path / "states.pt")
    save_file({"v": states[1:]}, tmp_path / "blocks.safetensors")
    np.save(tmp_path / "one.npy", states[3])
    files = {"states.pt": "hidden_states", "blocks.safetensors": "block_outputs", "one.npy": "block_outputs"}
    for name, layers in files.items():
        assert read_direction(tmp_path / name, layers, 2, 4, 6) == pytest.approx(states[3] / np.linalg.norm(states[3]))
    with pytest.raises(InputError, match="is it `hidden_states`"):
        read_direction(tmp_path / "states.pt", "block_outputs", 2, 4, 6)
    torch.save({"vector": Path("not a tensor")}, tmp_path / "pickled.pt")
    with pytest.raises(InputError, match="not opened"):
        read_direction(tmp_path / "pickled.pt", "block_outputs", 2, 4, 6)


def test_the_page_takes_a_direction_file_to_the_answer(finished, monkeypatch):
    model, page = finished.grid().model, (Path(__file__).parents[1] / "docs" / "traits.md").read_text()
    tiny = {"30, 576": f"{model.layers}, {model.hidden}", "persona_chef": "cook", "/facts": "/chat", "=20": "=2"}
    for full_size, small in tiny.items():
        page = page.replace(full_size, small)
    finished.edit(default_context="none")
    monkeypatch.chdir(finished.folder)
    scope, environment = {}, os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "yaml":
            finished.path.write_text(finished.path.read_text() + code)
        elif language == "bash":
            script = f'ctxq() {{ "{sys.executable}" -m ctxq_assets.cli "$@"; }}\n{code}'
            subprocess.run(["bash", "-ec", script], check=True, env=environment)
        else:
            exec(code, scope)
    assert scope["shares"].iloc[0, 1:].sum() == pytest.approx(1) and "text" in set(scope["skill"].arm)
    assert "Trait `refusal`: the context accounts for" in (finished.home / "report" / "index.html").read_text()
    assert len(pd.read_csv("predictions.csv").dropna(subset=["refusal", "shift"])) == 8
    assert len(scope["predictions"]) == 1 and scope["predicted"].shape == (7, 8, model.hidden)
