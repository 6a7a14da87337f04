import json
import re
from dataclasses import replace
from pathlib import Path

import altair as alt
import numpy as np
import pytest

from ctxq_assets.assets.views.skill_tables import schema
from ctxq_assets.catalogue import CATALOGUE
from ctxq_assets.readout import evaluate
from ctxq_assets.report import page
from ctxq_assets.report.figures import FIGURES
from ctxq_assets.report.figures.style import FLOOR, Plot
from ctxq_assets.report.reading import Tables
from ctxq_assets.stats import gap_interval
from ctxq_resources.errors import InputError
from tests.support.lab import CONTEXTS, Lab
from tests.support.oracle import Oracle

DOCS = Path(__file__).parents[1] / "docs"
HOSTILE = "</script><script>alert('x')</script>"
pytestmark = pytest.mark.xdist_group("report")


@pytest.fixture(scope="module")
def study(tmp_path_factory, tiny_model):
    lab = Lab(tmp_path_factory.mktemp("report"), tiny_model).with_transfer()
    lab.write_contexts([c | {"family": HOSTILE} if c["family"] == "icl" else c for c in CONTEXTS])
    answers = ({"context_id": "sums", "query_id": f"q{i}", "text": f"{i}<b>{HOSTILE}"} for i in range(8))
    (lab.folder / "answers.jsonl").write_text("\n".join(map(json.dumps, answers)))
    lab.edit(genres={"chat": {"queries": "chat.csv", "completions": "answers.jsonl"}}, readout={"selection": "nested"})
    lab.first_run = lab.cli("run")
    assert lab.first_run.returncode == 0, lab.first_run.stderr
    return lab


def test_a_run_prints_findings_and_a_second_loads_nothing(study):
    assert "The query accounts for" in study.first_run.stdout and "cut at the token cap" in study.first_run.stdout
    again = study.cli("run", python=["-X", "importtime"])
    assert again.stdout.partition("is current.")[2] in study.first_run.stdout and "Report: " in again.stdout
    assert not re.search(r"\| (torch|transformers|dagster|pandas)$", again.stderr, re.MULTILINE)


def test_the_page_is_offline_and_text_stays_text(study):
    page = (study.home / "report" / "index.html").read_text()
    assert "<script>alert" not in page and "&lt;b&gt;&lt;/script&gt;&lt;script&gt;alert" in page
    assert not re.search(r"<(script|link|img)[^>]*(src|href)=", re.sub(r"(?s)<script>.*?</script>", "", page))


@pytest.mark.parametrize("name", [name for name, figure in FIGURES.items() if not figure.compares_models])
def test_each_figure_is_a_valid_chart_saved_in_four_forms(study, name):
    assert (
        isinstance(chart := study.results.chart(name), alt.TopLevelMixin)
        and chart.to_dict(validate=True)["datasets"]["rows"]
    )
    for suffix, start in {"svg": b"<svg", "png": b"\x89PNG", "pdf": b"%PDF", "vl.json": b"{"}.items():
        assert (study.home / "report" / "figures" / f"{name}.{suffix}").read_bytes().startswith(start)


def test_a_null_is_never_printed(study):
    page = re.sub(r"(?s)<script>.*?</script>", "", (study.home / "report" / "index.html").read_text())
    assert study.results.sql("FROM contrasts WHERE headline AND reason IS NULL").size
    assert not re.search(r"\b(nan|None)\b|could not be drawn", page + study.first_run.stdout)


def test_a_figure_that_fails_costs_nothing_else(study, tmp_path, monkeypatch):
    monkeypatch.setitem(FIGURES, "headline", replace(FIGURES["headline"], make=lambda _: 1 / 0))
    monkeypatch.setattr(page, "FIGURES", {name: FIGURES[name] for name in ("headline", "shares")})
    found = page.write_report(study.home / "skill.duckdb", tmp_path / "index.html")
    assert found["Figures that could not be drawn"] == ["`headline` failed with ZeroDivisionError: division by zero"]
    assert {file.stem for file in (tmp_path / "figures").glob("*.svg")} == {"shares"}
    assert "Genre chat" in (tmp_path / "index.html").read_text()


def test_a_collapsed_arm_is_drawn_at_the_floor(study):
    with Tables(study.home / "skill.duckdb") as tables:
        rows = Plot(tables, "SELECT -22.5::DOUBLE AS skill, -40::DOUBLE AS low").rows
    assert rows.iloc[0].to_dict() == {"skill": FLOOR, "low": FLOOR, "true_skill": -22.5}


def test_the_table_reference_is_complete_and_its_sql_runs(study):
    text = (DOCS / "tables.md").read_text()
    assert not [
        name for table, columns in schema(CATALOGUE).items() for name in (table, *columns) if f"`{name}`" not in text
    ]
    examples = re.findall(r"```sql\n(.*?)```", text, re.DOTALL)
    assert len(examples) >= 4 and all(len(study.results.sql(sql)) for sql in examples)


def test_the_notebook_examples_run(study):
    code = "\n".join(re.findall(r"```python\n(.*?)```", (DOCS / "notebooks.md").read_text(), re.DOTALL))
    scope = {}
    exec(code.replace('"ctxq-runs/demo"', repr(str(study.home))).replace("facts", "chat").replace("=20", "=2"), scope)
    stored = scope["skill"].set_index("arm").skill
    arms = {"full": "arm_full", "stitched": "arm_concat_i", "blend": "arm_blend"}
    assert scope["result"].skill == pytest.approx({name: stored[arm] for name, arm in arms.items()}, abs=1e-5)


def arrays(study, partition, *parts):
    return [study.results.activations(partition, part, 2) for part in parts]


@pytest.mark.parametrize("regime", ["both_unseen", "unseen_family", "unseen_query"])
def test_the_tables_equal_the_oracle(study, regime):
    target, ctx, qry, mix = arrays(study, "mixed/chat", "target", "ctx", "qry_i", "qry_mix")
    labels = study.results.labels("mixed/chat")
    oracle = Oracle(
        target, {"ctx": ctx, "qry": qry, "mix": mix}, labels["families"], labels["query_folds"], 3, "nested", regime
    )
    skill = study.results.table("skill", genre="chat", regime=regime, layer=2).set_index(["round", "arm"]).skill
    assert skill["mixed", "arm_concat_mix"] == pytest.approx(oracle.skill(["ctx", "mix"]), abs=1e-3)
    assert skill["pooled", "arm_blend"] == pytest.approx(oracle.skill((["ctx"], ["qry"])), abs=1e-3)


def test_evaluate_gives_the_transfer_genres_skill_and_null(study):
    (target, full), (trained, trained_full) = (
        arrays(study, f"parent/{genre}", "target", "full") for genre in ("tasks", "chat")
    )
    labels = study.results.labels("parent/chat")
    result = evaluate(
        target, {"full": full}, {"arm": ["full"]}, families=labels["families"], query_folds=labels["query_folds"],
        train_on=(trained, {"full": trained_full}), rank=3, permutations=20,
    )  # fmt: skip
    where = {"round": "parent", "genre": "tasks", "arm": "arm_full", "layer": 2}
    assert study.results.table("skill", **where).skill.item() == pytest.approx(result.skill["arm"], abs=1e-6)
    np.testing.assert_allclose(study.results.table("nulls", **where).skill, result.null["arm"], atol=1e-4)


def test_contrasts_bands_and_refits_follow_from_the_cells(study):
    sql = study.results.sql
    sums = sql(
        "SELECT round, arm, family, sum(ss_res) AS res, sum(ss_tot) AS tot FROM cell_skill "
        "WHERE genre = 'chat' AND regime = 'both_unseen' AND layer = 2 GROUP BY ALL ORDER BY ALL"
    ).set_index(["round", "arm"])
    a, b = sums.loc["mixed", "arm_qry_mix"], sums.loc["pooled", "arm_qry_iii"]
    row = study.results.table("contrasts", genre="chat", name="mixing", layer=2).iloc[0]
    assert (row.value, row.registered_low, row.registered_high) == pytest.approx(gap_interval(a.res, b.res, a.tot, 100))
    by_family = study.results.table("family_contrasts", genre="chat", name="mixing", layer=2).value
    np.testing.assert_allclose(by_family, (b.res.to_numpy() - a.res.to_numpy()) / a.tot)
    maxima = "SELECT round, genre, arm, max(skill) AS best FROM nulls GROUP BY round, genre, arm, draw"
    bands = sql(
        f"SELECT skill, quantile_cont(best, 0.95) AS q FROM null_bands JOIN ({maxima}) USING (round, genre, arm) "
        "WHERE percentile = 95 GROUP BY round, genre, arm, skill"
    )
    np.testing.assert_allclose(bands.skill, bands.q)
    fixed = sql(
        "SELECT r.skill AS a, l.skill AS b FROM selection_rules r JOIN ladder l USING (round, genre, arm, layer) "
        "WHERE selection = 'fixed 1000' AND penalty = 1000 AND regime IN ('both_unseen', 'transfer')"
    )
    assert len(fixed) == 2 * 18
    np.testing.assert_allclose(fixed.a, fixed.b, atol=1e-9)
    withheld = sql("SELECT verdict = 'withheld' AS withheld, reason NOT NULL AS explained FROM contrasts")
    assert withheld.withheld.equals(withheld.explained)


def test_a_fitted_map_predicts_as_a_ridge_on_all_cells_does(study):
    target, ctx, qry = arrays(study, "parent/chat", "target", "ctx", "qry_i")
    fitted, labels = study.results.fitted_map("parent/chat", "arm_concat_i"), study.results.labels("parent/chat")
    oracle = Oracle(target, {"ctx": ctx, "qry_i": qry}, labels["families"], labels["query_folds"], 3, "nested")
    everything, centred = np.ones(len(oracle.y), bool), oracle.y - oracle.y.mean(0)
    axes = np.linalg.svd(centred, full_matrices=False)[2][:3]
    expected = oracle.fit(["ctx", "qry_i"], centred @ axes.T, everything) @ axes + oracle.y.mean(0)
    np.testing.assert_allclose(
        fitted.predict({"ctx": ctx, "qry_i": qry})[~np.isnan(target[..., 0])], expected, atol=1e-4
    )


def test_results_name_the_choices(study):
    for call in (
        lambda r: r.table("skills"),
        lambda r: r.table("skill", x=1),
        lambda r: r.activations("parent/chat", "full", 3),
    ):
        with pytest.raises(InputError, match="Choose from"):
            call(study.results)
