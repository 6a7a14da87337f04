import json
import re
import shutil
from contextlib import ExitStack
from dataclasses import replace
from itertools import product
from pathlib import Path

import altair as alt
import duckdb
import numpy as np
import pandas as pd
import pytest
import vl_convert
from transformers import AutoTokenizer

from ctxq_assets.assets.views.skill_tables import schema
from ctxq_assets.catalogue import CATALOGUE
from ctxq_assets.readout import evaluate
from ctxq_assets.report import explorer, page
from ctxq_assets.report.figures import FIGURES, draw
from ctxq_assets.report.reading import Tables
from ctxq_assets.report.summary import summarise
from ctxq_assets.report.summary.attention import about_attention
from ctxq_assets.report.summary.terminal import terminal_lines
from ctxq_assets.report.summary.variance import about_the_variance
from ctxq_assets.results import Results
from ctxq_assets.stats import gap_interval
from ctxq_resources.errors import InputError, StoreError
from ctxq_resources.store.database import twin
from tests.support.lab import CONTEXTS, Lab
from tests.support.oracle import Oracle
from tests.support.page import explorer_data

DOCS = Path(__file__).parents[1] / "docs"
HOSTILE = "</script><script>alert('x')</script>"
KEYS = [
    "round",
    "genre",
    "regime",
    "arm",
    "name",
    "trait",
    "layer",
    "family",
    "context_id",
    "query_id",
    "selection",
    "penalty",
    "space",
    "source",
]
# The rows whose numbers each figure's CSV must repeat.
COPIED_FROM = {
    **dict.fromkeys(["headline", "layers", "rounds", "presentations"], "FROM skill"),
    **dict.fromkeys(["contrasts", "contrast_layers"], "FROM contrasts"),
    **dict.fromkeys(["families", "regimes", "transfer"], "FROM family_skill"),
    **dict.fromkeys(["trait_cells", "trait_predicted"], "FROM trait_cells"),
    **{table: f"FROM {table}" for table in ("family_contrasts", "ladder", "selection_rules", "trait_contexts")},
    "dilution": "FROM family_contrasts WHERE name IN ('interaction', 'stitch_best')",
    "predicted": "FROM predictions",
    "context_strength": "FROM target_shifts JOIN answer_shifts USING (round, genre, context_id, family)",
    "shares": "FROM variance_shares UNPIVOT (share FOR source IN (context, query, interaction))",
}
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


@pytest.fixture
def edited(study, tmp_path):
    """Returns a function that opens a copy of the study's tables after some SQL has changed them."""
    with ExitStack() as stack:

        def opened(*statements):
            shutil.copyfile(study.home / "skill.duckdb", twin(path := tmp_path / "skill.duckdb"))
            with duckdb.connect(twin(path)) as database:
                database.execute(";".join(statements))
            return stack.enter_context(Tables(path))

        yield opened


def page_of(lab):
    return (lab.home / "report" / "index.html").read_text()


def without_scripts(html):
    return re.sub(r"(?s)<script.*?</script>", "", html)


def test_a_run_ends_with_the_answer_on_one_screen_and_a_second_loads_nothing(study):
    again = study.cli("run", python=["-X", "importtime"])
    findings = again.stdout.partition("is current.\n")[2]
    assert findings in study.first_run.stdout and len(findings.splitlines()) <= 25
    assert "leaked" not in study.first_run.stderr  # Triton lists each object that outlives the interpreter
    shares = study.results.table("variance_shares", genre="chat", space="ambient", layer=2).iloc[0]
    said = " ".join(findings.split())
    assert f"The query accounts for {shares['query']:.0%}" in said and f"the context for {shares.context:.0%}" in said
    assert "7 contexts in 4 families x 8 queries" in said and "Does attention add anything?" in said
    assert not re.search(r"\| (torch|transformers|dagster|pandas)$", again.stderr, re.MULTILINE)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (
            "low = 0.06, verdict = 'positive'",
            r"Yes\. .* 0.40 from .* 0.30 when .* masked: .* \+0.100 \(\+0.060 .*clear of",
        ),
        ("value = -0.1, low = -0.2, high = -0.05, verdict = 'negative'", "No: the read-out is better without it"),
        ("low = -0.1, families_needed = 31", r"cannot tell.*holds zero.*about 31 families and 20 queries"),
        ("value = 0, low = -0.02, high = 0.02", "Little, if anything"),
        ("verdict = 'withheld', reason = 'it collapsed'", "cannot tell.*no verdict, since it collapsed"),
        ("round = 'other'", "when the query is run alone"),
    ],
)
def test_the_answer_on_attention_follows_its_verdict(edited, change, said):
    plain = "value = 0.1, high = 0.3, verdict = 'inconclusive', reason = NULL, half_width = 0.05, queries_needed = 20"
    tables = edited(
        "UPDATE skill SET skill = 0.4 WHERE arm = 'arm_qry_mix'",
        *(f"UPDATE contrasts SET {columns} WHERE name = 'mixing'" for columns in (plain, change)),
    )
    answer = about_attention(tables, "chat")
    assert re.search(said, " ".join([answer.lead, *answer.sentences]))


@pytest.mark.parametrize(
    ("query_low", "lead"),
    [
        (0.45, "The query has the"),
        (0.35, "The query and the interaction have the"),
        (0.2, "The intervals are too wide"),
    ],
)
def test_a_share_is_called_the_largest_only_if_its_interval_is_clear_of_the_others(edited, query_low, lead):
    shares = "query = 0.5, interaction = 0.3, interaction_high = 0.4, context = 0.2, context_high = 0.3"
    (answer,) = about_the_variance(edited(f"UPDATE variance_shares SET {shares}, query_low = {query_low}"), "chat")
    assert answer.lead.startswith(lead)


def test_however_much_is_amiss_the_terminal_leads_with_the_failure_and_stays_short(edited):
    tables = edited(
        "UPDATE partitions SET status = 'failed', reason = repeat('a long reason ', 99) WHERE genre = 'tasks'",
        "INSERT INTO notes SELECT NULL, NULL, repeat('note ', 50) || range FROM range(30)",
    )
    lines = terminal_lines(summarise(tables))
    said = " ".join(lines)
    assert len(lines) <= 21 and max(map(len, lines)) <= 80
    assert said.index("FAILED: parent/tasks failed") < said.index("attention") < said.rindex("more in the report")


def test_the_page_is_offline_and_text_stays_text(study):
    html = page_of(study)
    assert "<script>alert" not in html
    assert any(text.endswith(f"<b>{HOSTILE}") for text in explorer_data(html)["texts"])
    assert not re.search(r"<(script|link|img)[^>]*(src|href)=", re.sub(r"(?s)<script>.*?</script>", "", html))


def test_a_name_in_the_summary_or_in_a_table_stays_text(edited, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "FIGURES", {})
    name = "'<b>`<i>`'"
    edited(f"UPDATE contrasts SET deciding_family = {name}, value_without = 0")
    page.write_report(tmp_path / "skill.duckdb", tmp_path / "index.html")
    html = without_scripts((tmp_path / "index.html").read_text())
    assert "<code>&lt;b&gt;</code>&lt;i&gt;" in html and not re.search("<[bi]>", html)


def test_every_link_of_the_page_leads_somewhere_and_no_null_is_printed(study):
    html = without_scripts(page_of(study))
    ids = re.findall(r' id="([^"]+)"', html)
    assert len(ids) == len(set(ids))
    for link in re.findall(r'href="([^"]+)"', html):
        assert link[1:] in ids if link.startswith("#") else (study.home / "report" / link).exists()
    assert not re.search(r"\b(nan|None)\b|could not be drawn", html + study.first_run.stdout)
    assert f"<th>study<td>{study.folder.name}" in html and "<th>train_on of genre tasks<td>chat" in html
    assert re.search(r"<th>date<td>\d{4}-\d\d-\d\d", html)


@pytest.mark.parametrize("name", [name for name, figure in FIGURES.items() if figure.section != "models"])
def test_each_figure_is_a_valid_chart_that_is_saved_with_its_numbers(study, name):
    chart, folder = study.results.chart(name), study.home / "report" / "figures"
    rows, chart.datasets = chart.datasets["rows"], {}
    assert isinstance(chart, alt.TopLevelMixin) and chart.to_dict(validate=True)
    for suffix, start in {"svg": b"<svg", "png": b"\x89PNG", "pdf": b"%PDF"}.items():
        assert (folder / f"{name}.{suffix}").read_bytes().startswith(start)
    assert rows == json.loads((folder / f"{name}.vl.json").read_bytes())["datasets"]["rows"]
    assert re.search(r"genre (chat|tasks)", svg := (folder / f"{name}.svg").read_text())
    assert not re.search(r"NaN|undefined|null", svg)

    saved = pd.read_csv(folder / f"{name}.csv")
    assert len(saved) == len(rows)
    if name in COPIED_FROM:
        stored = study.results.sql(COPIED_FROM[name])
        numbers = [column for column in stored.select_dtypes("float") if column in saved and column != "penalty"]
        keys = [column for column in KEYS if column in saved and column in stored]
        both = saved.merge(stored, on=keys, suffixes=("_saved", ""), validate="1:1")
        assert numbers and len(both) == len(saved)
        for column in numbers:
            np.testing.assert_allclose(both[f"{column}_saved"], both[column], rtol=1e-12)


def test_another_genre_has_its_own_pictures_and_a_chart_takes_a_choice(study):
    assert "genre tasks, layer 2" in (study.home / "report" / "figures" / "headline.genre-tasks.svg").read_text()
    chart = study.results.chart("headline", genre="tasks", layer=1)
    assert [parameter["value"] for parameter in chart.to_dict(validate=False)["params"]][1:] == ["tasks", "1"]
    with pytest.raises(InputError, match="no round 'pool'. Choose from: parent, pooled, mixed"):
        study.results.chart("layers", round="pool")


def test_only_the_drawing_is_clipped_and_it_says_so(edited):
    drawing = draw("headline", edited("UPDATE skill SET skill = -22.5, low = -40, high = -9 WHERE arm = 'arm_full'"))
    spec = drawing.spec()
    assert {(row["skill"], row["high"]) for row in spec["datasets"]["rows"] if row["arm"] == "arm_full"} == {
        (-22.5, -9)
    }
    texts = " ".join(re.findall(r">([^<]+)</t", vl_convert.vegalite_to_svg(spec))).replace("\u2212", "-")
    assert "-22.500 (-40.000 to -9.000)" in texts and "arrowhead" in texts and texts.startswith("-0.2 0.0")


def test_lines_that_coincide_say_so(edited):
    tables = edited("UPDATE skill SET skill = length(arm) / 100 + (arm LIKE '%concat%' OR arm = 'arm_blend')::INT")
    lines = {row["arm"]: row["line"] for row in draw("layers", tables).rows if row["round"] == "parent"}
    assert lines["arm_ctx"] == "Context only" and lines["arm_qry_i"] != lines["arm_blend"]
    lines = {row["line"] for row in draw("layers", tables).rows if row["round"] == "mixed"}
    assert lines == {"Query, seeing the context", "Stitched, seeing the context"}
    tables.database.close()
    rows = draw("layers", edited("UPDATE skill SET skill = 0.2")).rows
    assert rows[-1]["line"] == "Query, seeing the context and Stitched, seeing the context coincide"


def test_a_figure_that_fails_costs_nothing_else(study, tmp_path, monkeypatch):
    def unknown_mark(tables):
        return replace(draw("shares", tables), marks={"mark": "nonsense"})

    monkeypatch.setitem(FIGURES, "headline", replace(FIGURES["headline"], make=lambda _: 1 / 0))
    monkeypatch.setitem(FIGURES, "ladder", replace(FIGURES["ladder"], make=unknown_mark))
    monkeypatch.setattr(page, "FIGURES", {name: FIGURES[name] for name in ("headline", "ladder", "identity")})
    (tmp_path / "figures").mkdir()
    (tmp_path / "figures" / "headline.genre-gone.svg").touch()
    first, second = page.write_report(study.home / "skill.duckdb", tmp_path / "index.html").failures
    assert first == "The figure `headline` could not be drawn: ZeroDivisionError: division by zero."
    assert "`ladder`" in second and {file.stem for file in (tmp_path / "figures").glob("*.svg")} == {"identity"}
    assert "Does attention" in (tmp_path / "index.html").read_text()


def test_the_main_table_as_latex_has_the_stored_numbers(study):
    rows = (study.home / "report" / "contrasts.tex").read_text().replace("$-$", "-").splitlines()[5:-2]
    stored = study.results.table("contrasts", headline=True)
    expected = (f"{r.genre} {r.round} {r.value:+.3f} {r.low:+.3f} to {r.high:+.3f}" for r in stored.itertuples())
    assert sorted(" ".join([*row.split(" & ")[:2], *row.split(" & ")[3:5]]) for row in rows) == sorted(expected)


def test_the_explorer_has_each_cells_error_whole_prompt_and_answer(study, tiny_model):
    data = explorer_data(page_of(study))
    sheet, texts = data["sheets"][0], data["texts"]
    errors = study.results.table("cell_skill", genre="chat", round="parent", arm="arm_full", layer=2)
    errors = errors[errors.regime == "both_unseen"].set_index(["context_id", "query_id"]).ss_res
    cells = list(product(sheet["contexts"], sheet["queries"]))
    assert sheet["measures"][0]["values"] == pytest.approx([errors.get(cell) for cell in cells], rel=1e-5)
    cell, tokenizer = cells.index(("hello", "q3")), AutoTokenizer.from_pretrained(tiny_model)
    turns = [*CONTEXTS[1]["messages"], {"role": "user", "content": "tell me about tin"}]
    prompt = tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
    assert texts[sheet["starts"][1]] + texts[sheet["ends"][cell]] == prompt and "system" in prompt
    answer = study.results.table("completions", genre="chat", context_id="hello", query_id="q3").text.item()
    assert texts[sheet["answers"][cell][0][0]] == answer


def test_a_selection_of_a_large_study_keeps_the_worst_cell_beside_the_default_contexts(edited, monkeypatch):
    for limit, value in {"MOST_CONTEXTS": 6, "MOST_QUERIES": 6, "MOST_CHARACTERS": 2500}.items():
        monkeypatch.setattr(explorer, limit, value)
    tables = edited(
        "UPDATE completions SET text = rpad(context_id || query_id, 100, '.')",
        "UPDATE cell_skill SET ss_res = 1e9 WHERE (context_id, query_id) = ('long', 'q7')",
    )
    found = explorer.explorer(tables)
    sheet = found.sheets[0]
    held = {found.texts[samples[0].text].rstrip(".") for samples in sheet.answers if samples}
    assert (len(sheet.contexts), len(sheet.queries), sheet.all_cells) == (6, 6, 56)
    assert {"longq7", "noneq7"} <= held and len(held) <= 25 and max(filter(None, sheet.measures[0].values)) == 1e9


def test_the_file_of_tables_alone_opens_even_while_a_notebook_holds_it(study, tmp_path):
    file = shutil.copy(study.home / "skill.duckdb", tmp_path)
    with duckdb.connect(file) as database:
        database.execute("DROP TABLE trait_cells; ALTER TABLE variance_shares DROP noise; CHECKPOINT")  # as in 0.1.0
        alone = Results(file)
        pd.testing.assert_frame_equal(alone.table("skill"), study.results.table("skill"))
    assert alone.chart("shares").datasets == study.results.chart("shares").datasets
    assert Results(tmp_path).table("trait_cells").empty and [path.name for path in tmp_path.iterdir()] == [
        Path(file).name
    ]
    with pytest.raises(StoreError, match="holds only tables"):
        alone.activations("parent/chat", "target", 2)
    with pytest.raises(StoreError, match="cannot read .*study.yaml"):
        Results(study.path).table("skill")
    assert Results(study.home / "skill.duckdb").labels("parent/chat")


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
