"""The study file, as people type it."""

import re

import pytest

from ctxq_assets.lineage.identity import DEMO
from ctxq_assets.study.load import load_study
from tests.support.files import only_problem, save

STUDY = "model: m\ncontexts: c.csv\ngenres:\n  no: {queries: q.csv}\n"


def load(folder, text):
    return load_study(folder / save(folder, "s.yaml", text))


def test_a_study_file_as_people_type_it(tmp_path):
    text = f"{STUDY}rounds:\ndefault_context: 007\nreadout:\n  selection: 1e3\n  layers: 4\n"
    study = load(tmp_path, text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert (list(study.genres), study.default_context, study.readout.selection) == (["no"], "007", 1000)
    assert study.layers(30) == ([4, 20], 20)


def test_merge_keys_mean_what_they_mean_in_yaml(tmp_path):
    study = load(
        tmp_path,
        "x-small: &small {sample: 8, hide_text: true}\n"
        f"{STUDY}"
        "  a: &a {queries: a.csv, sample: 20, filter: true}\n"
        "  b: &b {sample: 30, <<: *a}\n"
        "  c: {<<: [*small, *b], queries: c.csv}\n",
    )
    found = [(genre.queries.file, genre.sample, genre.filter, genre.hide_text) for genre in study.genres.values()]
    assert found[1:] == [("a.csv", 20, True, False), ("a.csv", 30, True, False), ("c.csv", 8, True, True)]


def test_merges_of_merges_do_not_multiply(tmp_path):
    doubling = "".join(f"x-{n + 1}: &m{n + 1} {{<<: [*m{n}, *m{n}]}}\n" for n in range(60))
    assert load(tmp_path, f"x-0: &m0 {{rank: 3}}\n{doubling}{STUDY}readout: *m60").readout.rank == 3


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("readout:\n  rnak: 3", "line 6: readout.rnak: unknown key. Did you mean `rank`"),
        ("rank: 3", "line 5: rank: unknown key. Is it indented"),
        ("rnak: 3", "rnak: unknown key. A study has model, "),
        ("generation: {max_gpu_hour: 3}", "unknown key. This block has max_tokens"),
        ("  b: {queries: q.csv, colum: a}", "genres.b.colum: unknown key. This block has queries"),
        ("  b: {querys: q.csv}", "line 5: genres.b.querys: unknown key. Did you mean `queries`"),
        ("  b: {queries: {file: q.csv, encodng: a}}", "Did you mean `encoding`"),
        ("  b: {queries: {file: q.csv, columns: {grop: a}}}", "columns.grop: unknown key. Did you mean `group`"),
        ("  b: {queries: {file: q.csv, columns: {prompt: query}}}", "`query: prompt`"),
        ("  b: {queries: {hub: a/b, rows: c}}", "`rows` names a part of a `file`"),
        ("  b: &b {queries: q.csv, smaple: 4}\n  c: {<<: *b}", "line 5: genres.b.smaple: .*`sample`"),
        ("  b: {<<: q.csv}", "line 5: expected a mapping"),
        ("rounds: {a: {summary: {pol: mean}}}", "Did you mean `pool`"),
        ("gce: {projet: ab, region: us-east4, bucket: bb}", "Did you mean `project`"),
        ("model: n", "line 5: `model` appears twice"),
        ("readout:\n\trank: 3", "line 6"),
        ("readout: {selection: best}", "must be nested, press"),
        ("  b: {queries: q.csv, train_on: c}", "line 5: genres.b.train_on"),
        ("rounds: {a: {parent: a}}", "descends from this one"),
        ("rounds: {pooled: {selection: 1}}", "built in"),
        ("rounds: {a: {arms: [arm_ful]}}", "`arm_ful` is not one of"),
        ("rounds: {a: {summary: {skip: 1}}}", "`skip` needs `pool: mean`"),
        ("rounds: {a: {contrasts: {c: arm_full * 2}}}", "not a difference of arms"),
        (
            "rounds: {a: {generation: {max_tokens: 2}, contrasts: {c: arm_full - parent/arm_full}}}",
            "share their targets",
        ),
        ("gce: {project: ab, region: us-east4, bucket: bb, token_secret: hf_abc}", "never hold the token$"),
    ],
)
def test_one_fault_gives_one_error_that_names_its_line(tmp_path, more, message):
    assert re.search(message, only_problem(load, tmp_path, STUDY + more))


@pytest.mark.parametrize(("count", "fitted"), [(30, [2, 5, 8, 11, 14, 17, 20, 23, 26, 29]), (7, [1, 4]), (1, [0])])
def test_the_demo_fits_every_third_layer_of_any_model(count, fitted):
    assert load_study(DEMO).layers(count)[0] == fitted
