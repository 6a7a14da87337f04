"""The statistics of a round, against values worked out by hand, and the findings' words for them."""

import json
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from ctxq_assets.analysis.contrasts import Contrast, contrast_tables
from ctxq_assets.analysis.fitted import Fitted
from ctxq_assets.analysis.skill import skill_tables
from ctxq_assets.assets.views.skill_tables import schema
from ctxq_assets.catalogue import CATALOGUE
from ctxq_assets.commands.status import status
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.plan import Plan
from ctxq_assets.lineage.records import Pin
from ctxq_assets.lineage.step import Step
from ctxq_assets.readout import evaluate
from ctxq_assets.report.findings import findings
from ctxq_assets.report.findings.contrasts import about_the_contrasts
from ctxq_assets.report.reading import Tables
from ctxq_assets.stats import variance_shares
from ctxq_assets.study.rounds import ARMS, Term
from ctxq_assets.study.specs import FitSpec
from ctxq_assets.tasks.targets import TargetPack
from ctxq_resources.store.database import replace_database
from tests.support.lab import CONTEXTS

FAMILIES, QUERIES = list("abcde"), 8


class Given(Fitted):
    """A round whose every family has a given skill at both of two layers, with given draws."""

    arms = layers = regimes = headline = grid = spec = sampled = None

    def __init__(self, skills, draws=((0.0,) * 19,) * 2):
        self.__dict__ |= {
            "by_arm": {arm: np.broadcast_to(values, len(FAMILIES)) for arm, values in skills.items()},
            "arms": {arm: ARMS[arm] for arm in skills},
            "layers": [0, 1],
            "regimes": ["both_unseen"],
            "headline": 0,
            "grid": type("Grid", (), {"families": FAMILIES, "groups": range(QUERIES)}),
            "spec": FitSpec.model_construct(train_on=None),
            "nulls": np.array(draws)[:, None].repeat(len(skills), 1),
            "bootstrap": 2000,
            "seed": 0,
        }

    def array(self, layer, name):
        ones = np.ones((len(FAMILIES), QUERIES))
        residuals = np.stack([(1 - values)[:, None] * ones for values in self.by_arm.values()])
        known = {"shares": np.array([[0.2, 0.5, 0.3]]), "valid": ones > 0, "both_unseen/ss_res": residuals}
        return known.get(name, ones)

    def drawn(self, nulls):
        return {"both_unseen": nulls}


def contrast(terms, name="mixing", **rounds):
    terms = [Term(-1 if sign == "-" else 1, *arm.split("/")) for sign, arm in re.findall(r"([+-])(\S+)", terms)]
    return contrast_tables([Contrast(name, terms, "now", rounds)], 0.05)["contrasts"][0]


def in_words(row, folder):
    rows = pd.DataFrame([row | {"round": "mixed", "genre": "chat"}])
    by_family = rows[["round", "genre", "name", "layer", "value"]]
    batches = [("contrasts", pa.table(rows)), ("family_contrasts", pa.table(by_family))]
    replace_database(folder / "t.duckdb", schema(CATALOGUE), batches)
    with Tables(folder / "t.duckdb") as tables:
        return " ".join(about_the_contrasts(tables, "chat"))


@pytest.mark.parametrize(
    ("full_before", "full_now", "closed"),
    [
        (0.1, 0.25, 0.75),  # a gap of -0.2 becomes -0.05
        (0.1, 0.6, None),  # it is overshot
        (0.1, 0.06, None),  # it widens
        (0.29, 0.295, None),  # it was negligible
        ([0.6, 0, 0.5, 0, 0], 0.25, None),  # it may not have been there
    ],
)
def test_the_fraction_closed_of_an_earlier_gap(full_before, full_now, closed):
    before, now = (Given({"arm_full": full, "arm_concat_i": 0.3}) for full in (full_before, full_now))
    row = contrast("+now/arm_full -now/arm_concat_i -before/arm_full +before/arm_concat_i", now=now, before=before)
    assert row["fraction_closed"] == pytest.approx(closed)


def test_a_single_arm_closes_its_distance_from_its_ceiling():
    row = contrast("+now/arm_qry_i -old/arm_qry_i", now=Given({"arm_qry_i": 0.2}), old=Given({"arm_qry_i": 0.1}))
    assert row["fraction_closed"] == pytest.approx((0.2 - 0.1) / (0.5 - 0.1))


def test_ceilings_and_the_p_of_the_sweep():
    draws = [[0.5, 0, 0, 0], [0, 0.5, 0.35, 0]]
    fits = Given({"arm_ctx": 0.3, "arm_qry_i": 0.4, "arm_concat_i": 0.6, "arm_full": 0.3}, draws)
    rows = pd.DataFrame(skill_tables(fits)["skill"]).query("headline")
    np.testing.assert_allclose(rows.ceiling, [0.2, 0.5, 0.7, np.nan])
    assert rows.above_ceiling.tolist() == [True, False, False, False]
    assert rows.p_value.tolist() == [2 / 5, 2 / 5, 1 / 5, 2 / 5]
    assert rows.p_sweep.tolist() == [4 / 5, 3 / 5, 1 / 5, 4 / 5]


@pytest.mark.parametrize(
    ("mixed", "masked", "verdicts", "said"),
    [
        (
            0.4,
            0.3,
            "positive positive",
            r"mixing adds readable information\. The gap is \+0.100 \(\+0.100 to \+0.100\)",
        ),
        (0.2, 0.3, "negative negative", "mixing removes readable information"),
        (
            [0.31, 0.32, 0.4, 0.55, 0.6],
            0.3,
            "inconclusive positive",
            r"inconclusive\. .*Families limit it: about 3\d families and \d+ queries would give ±0.05",
        ),
        ([0.31, 0.29, 0.3, 0.3, 0.3], 0.3, "inconclusive inconclusive", "already within ±0.05, so any gap is small"),
        ([0.4, 0.4, -0.6, 0.4, 0.4], 0.3, "inconclusive inconclusive", r"`c` decides this: without it, .* \+0.100"),
        (0.4, -0.2, "withheld positive", r"since a read-out collapsed: query only \(context masked\) \(skill -0.20\)"),
        (0.04, 0.0, "withheld withheld", "since the full prompt's skill is under 0.05"),
    ],
)
def test_verdicts_and_their_wording(mixed, masked, verdicts, said, tmp_path):
    row = contrast("+now/arm_qry_mix -now/arm_qry_iii", now=Given({"arm_qry_mix": mixed, "arm_qry_iii": masked}))
    assert f"{row['verdict']} {row['registered_verdict']}" == verdicts
    assert re.search(said, in_words(row, tmp_path))


def found_in(lab):
    lab.results.table("skill")
    with Tables(lab.home / "skill.duckdb") as tables:
        return findings(tables)


def test_the_findings_lead_with_the_whole_activation_and_name_the_contexts_that_move_it(reference):
    targets, contexts = reference.results.activations("parent/chat", "target", 2), [c["id"] for c in CONTEXTS]
    shares, sentences = variance_shares(targets), found_in(reference)["Genre chat, at layer 2"]
    assert re.match(rf"The query accounts for {shares['query']:.0%} \(\d+% to \d+%\) of the variance", sentences[0])
    distances = np.linalg.norm(targets - targets[0], axis=2) / np.sqrt(2 * np.nanvar(targets[0], 0, ddof=1).sum())
    shifts = reference.results.table("cell_shifts", layer=2)
    np.testing.assert_allclose(shifts["shift"], distances[~np.isnan(distances)], atol=1e-5)
    order = np.argsort(np.nanmean(distances**2, 1))
    assert re.search(f"most by `{contexts[order[-1]]}`.*least by `{contexts[order[1]]}`", " ".join(sentences))


def test_new_queries_have_a_null_and_contrasts_of_their_own(reference):
    results = reference.results
    parts = {part: results.activations("parent/chat", part, 2) for part in ("target", "ctx", "qry_i")}
    labels = results.labels("parent/chat")
    expected = evaluate(
        parts["target"], parts, {"ctx": ["ctx"], "qry": ["qry_i"]}, families=labels["families"],
        query_folds=labels["query_folds"], rank=3, selection="press", permutations=20, regime="unseen_query",
    )  # fmt: skip
    where = {"round": "parent", "layer": 2}
    drawn = results.table("unseen_query_nulls", arm="arm_qry_i", **where).skill
    np.testing.assert_allclose(drawn, expected.null["qry"], atol=1e-4)
    assert results.table("unseen_query_skill", arm="arm_qry_i", **where).p_value.item() == expected.p_value["qry"]
    gap = expected.resampler.over_queries(expected.ss_res["qry"] - expected.ss_res["ctx"], expected.ss_tot)
    row = results.table("unseen_query_contrasts", name="context_vs_query", **where).iloc[0]
    assert (row.value, row.low, row.high) == pytest.approx((gap.value, gap.low, gap.high), abs=1e-5)


def test_sampled_answers_give_a_share_of_noise_and_a_ceiling_for_the_full_prompt(lab):
    lab.edit(generation={"temperature": 1.0, "samples": 3}, readout={"layers": [2]}).build()
    step = Step(Plan(lab.project), Node("fits", "parent", "chat"))
    pack = TargetPack.load(step.store, step.load(Node("target_packs", "parent", "chat")).files["index"])
    samples = pack.samples(step.store, 2)
    targets, counts = np.nanmean(samples, 0), np.isfinite(samples[..., 0]).sum(0)
    noise = np.mean(np.nanvar(samples, 0, ddof=1).sum(2) / counts)
    row = lab.results.table("variance_shares", space="ambient").iloc[0]
    assert row.noise_ceiling == pytest.approx(1 - noise / targets.var((0, 1), ddof=1).sum(), abs=1e-4)
    assert row.context + row["query"] + row.interaction + row.noise == pytest.approx(1)
    assert row.noise_low < row.noise < row.noise_high
    ceiling = lab.results.table("skill", round="parent", arm="arm_full", headline=True).ceiling.item()
    assert ceiling == pytest.approx(lab.results.table("variance_shares", space="pca").noise_ceiling.item())
    assert "is the noise of sampling an answer" in found_in(lab)["Genre chat, at layer 2"][0]


def test_status_says_when_a_design_is_too_small(reference, capsys):
    status(reference.project)
    assert "4 families x 8 queries. This design is too small" in " ".join(capsys.readouterr().out.split())


def test_a_family_that_is_lost_to_empty_answers_is_named_and_the_rest_are_fitted(finished, monkeypatch):
    def without_the_personas(real, missing):
        def changed(*arguments):
            values = real(*arguments).copy()
            values[2:4] = missing
            return values

        return changed

    monkeypatch.setattr(TargetPack, "valid", property(without_the_personas(TargetPack.valid.fget, False)))
    monkeypatch.setattr(TargetPack, "layer", without_the_personas(TargetPack.layer, np.nan))
    finished.edit(readout={"layers": [2], "rank": 2}).build()
    assert found_in(finished)["Read this first"][0].startswith("The family `persona` has only empty answers")
    assert set(finished.results.table("family_contrasts").family) == {"default", "chat", "icl"}


def test_a_degenerate_study_gives_what_it_can_and_says_first_what_is_wrong(finished):
    contexts = [*CONTEXTS[:4], CONTEXTS[2] | {"id": "cook_again"}]
    finished.write_contexts(contexts)
    answers = (
        {"context_id": context["id"], "query_id": f"q{query}", "text": f"{query}{'ab' * 8}"}
        for context in contexts[:2]
        for query in range(8)
    )
    (finished.folder / "answers.jsonl").write_text("\n".join(map(json.dumps, answers)))
    finished.edit(genres={"chat": {"queries": "chat.csv", "completions": "answers.jsonl"}}, readout={"layers": [2]})
    finished.build()
    (heading, warnings), (genre, sentences) = list(found_in(finished).items())[:2]
    assert (heading, genre) == ("Read this first", "Genre chat, on new queries only, at layer 2")
    assert re.search("`cook` = `cook_again`.*Fewer than three families.*are mostly repetition", " ".join(warnings))
    assert "The query accounts for" in sentences[0] and not re.search(r"\b(nan|None)\b", " ".join(sentences))
    assert set(finished.results.table("skill").regime) == {"unseen_query"}
    assert finished.results.table("contrasts").low.notna().all() and len(finished.results.table("cell_shifts"))


def test_a_pin_from_the_first_release_keeps_its_null_and_its_folds(lab):
    study = lab.project.study
    earlier = Pin(revisions={}, study=study.model_dump(exclude_unset=True)).study.readout
    later = Pin(revisions={}, study=study.model_dump()).study.readout
    assert (earlier.permute, earlier.family_folds, later.permute, later.family_folds) == ("cells", None, "axes", 12)
