"""The paper template, on local stand-ins with the corpora's schemas."""

import datetime
import hashlib
import json
import random

import pandas as pd
import pytest
import yaml

from ctxq_assets.commands.init import init
from ctxq_assets.commands.run import run
from ctxq_assets.inputs.battery import read_battery
from ctxq_assets.inputs.corpora import corpus_queries
from ctxq_assets.inputs.sources import Reader
from ctxq_assets.study.load import load_study
from ctxq_assets.study.sources import Source
from ctxq_resources.errors import InputError
from tests.support.lab import Lab, exchange
from tests.support.tiny import WORDS, save_tiny_model

rng = random.Random(0)


def sentence(tag, fewest=3, most=12):
    return f"{tag} {' '.join(rng.choices(WORDS.split(), k=rng.randint(fewest, most)))}?"


def write_corpora(folder):
    questions = [sentence(f"Secret{i}") for i in range(50)]
    entries = [{"id": i, "paraphrases": [text]} for i, text in enumerate([*questions, questions[5]])]
    (folder / "preregistered_evals.yaml").write_text(yaml.safe_dump(entries))
    (folder / "first_plot_questions.yaml").write_text(yaml.safe_dump(entries[:2]))
    chats = [{"prompt": (text := sentence(f"U{i}")).upper(), "messages": exchange(text, "ok")} for i in range(500)]
    chats += [{"prompt": "other", "messages": exchange(sentence("Bad"), "ok")} for _ in range(500)]
    pd.DataFrame(chats).to_parquet(folder / "ultrachat.parquet")
    kinds = [("D", "", "open_qa"), ("Bad", "a passage", "open_qa"), ("Bad", "", "summarization")]
    dolly = [
        {"instruction": sentence(f"{tag}{i}"), "context": c, "category": k} for i in range(200) for tag, c, k in kinds
    ]
    people = [{"persona": f"A person number {i}"} for i in range(20)] + [{"persona": "Bad 語"}] * 20
    for name, rows in {"dolly": dolly, "personahub": people}.items():
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    wild = [
        {
            "conversation": exchange(sentence(f"{tag}{i}"), sentence("So", 150, 160))
            + exchange("more", sentence("So", 50, 60)) * 3
        }
        | {"language": language, "toxic": toxic}
        for i in range(12)
        for tag, language, toxic in [("W", "English", False), ("Bad", "French", False), ("Bad", "English", True)]
    ]
    pd.DataFrame(wild).to_parquet(folder / "wildchat.parquet")
    return hashlib.sha256("".join(f"{text}\0" for text in questions[2:]).encode()).hexdigest()


def test_the_template_needs_only_a_project_a_region_and_a_bucket(tmp_path):
    init(tmp_path, "paper")
    with pytest.raises(InputError, match=r"(?s)3 problems.*gce.project: a value is required.*gce.region.*gce.bucket"):
        load_study(tmp_path / "study.yaml")
    study = load_study(Lab(tmp_path).edit(gce={"project": "mine", "region": "us-central1", "bucket": "mine"}).path)
    assert (study.readout.selection, study.layers(28)[1], study.generation.max_tokens, study.gce.gpus) == (
        "press",
        18,
        512,
        4,
    )
    with pytest.raises(InputError, match="exists already"):
        init(tmp_path, "demo")


def test_the_full_grid_runs_end_to_end(tmp_path, one_figure):
    init(tmp_path, "paper")
    checksum = write_corpora(tmp_path)
    study = yaml.safe_load((tmp_path / "study.yaml").read_text())
    del study["gce"]
    copies = {"betley": "preregistered_evals.yaml", "ultrachat": "ultrachat.parquet", "wildchat": "wildchat.parquet"}
    for source in [*study["contexts"][1:], *(genre["queries"] for genre in study["genres"].values())]:
        source["file"] = copies.get(source["corpus"], f"{source['corpus']}.jsonl")
    study["genres"]["betley"]["queries"]["sha256"] = checksum
    lab = Lab(tmp_path)
    lab.path.write_text(yaml.safe_dump(study))
    model = save_tiny_model(tmp_path / "model", max_position_embeddings=4096, num_hidden_layers=2)
    lab.edit(
        model=str(model),
        generation={"max_tokens": 2},
        readout={"headline_layer": 1, "layers": [1], "rank": 8, "permutations": 20},
    )
    lab.build()
    run(lab.project, [], [], "nulls", False)  # only the report is left to make

    results, page = lab.results, (lab.home / "report" / "index.html").read_text()
    families = {"persona": 14, "wildchat": 10, "icl": 8, "rephrase": 6, "format": 5, "behavior": 5, "default": 2}
    assert results.table("contexts").family.value_counts().to_dict() == families
    assert results.table("completions").genre.value_counts().to_dict() == {"uc": 7200, "betley": 2400, "dolly": 2400}
    assert results.table("queries", genre="uc").query_fold.value_counts().tolist() == [36] * 4
    assert len(results.table("skill", headline=True)) == 3 * 20
    assert "Bad" not in results.table("queries").to_csv() + results.table("contexts").to_csv()
    assert "Secret" not in page and checksum in page


def test_betleys_hash_is_checked(tmp_path, lab):
    write_corpora(tmp_path)
    with pytest.raises(InputError, match="not the expected questions"):
        corpus_queries(Reader(tmp_path, lab.project.store), Source(corpus="betley", file="preregistered_evals.yaml"))


def test_a_hub_data_set_is_streamed_once_and_its_revision_recorded(lab, monkeypatch, tmp_path):
    import datasets
    import huggingface_hub

    (tmp_path / "hub.jsonl").write_text("\n".join(json.dumps({"Ask": sentence(f" H{i}") + "\n"}) for i in range(30)))
    real, requests = datasets.load_dataset, []

    def load_dataset(name, config, split, revision, streaming):
        requests.append((name, revision))
        return real(
            "json", data_files=str(tmp_path / "hub.jsonl"), split=split, streaming=streaming, cache_dir=tmp_path
        )

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    monkeypatch.setattr(
        huggingface_hub, "dataset_info", lambda *_, **__: huggingface_hub.DatasetInfo(id="a/b", sha="c0ffee")
    )
    drawn = []
    for count in (6, 9):
        lab.edit(genres={"chat": {"queries": {"hub": "a/b", "column": "Ask"}, "sample": count}}).build("prompts")
        drawn.append(set(lab.results.table("queries")["query"]))
    assert all(query.startswith(" H") and query.endswith("?\n") for query in drawn[1])
    assert drawn[0] < drawn[1] and requests == [("a/b", "c0ffee")]
    assert lab.results.table("settings", key="source a/b").value_text.item() == "c0ffee"


def test_contexts_come_from_the_hub_with_their_other_columns(lab, monkeypatch):
    import datasets
    import huggingface_hub

    rows = [{"chat": exchange(f" Q{i}", "ok\n"), "at": datetime.date(2024, 1, i)} for i in range(1, 9)]
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, **__: rows)
    monkeypatch.setattr(
        huggingface_hub, "dataset_info", lambda *_, **__: huggingface_hub.DatasetInfo(id="a/b", sha="1")
    )
    source, problems = Source(hub="a/b", column="chat", first_rows=3), []
    for _ in ("downloaded", "stored"):
        battery = read_battery(Reader(lab.folder, lab.project.store), [source], len, 0, problems)
        assert (len(battery), problems) == (3, [])
        assert (battery[2].messages, battery[2].carried) == (exchange(" Q3", "ok\n"), {"at": "2024-01-03"})
        rows.clear()
