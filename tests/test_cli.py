import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from ctxq_assets.commands.run import run
from ctxq_assets.results import OutOfDateWarning
from ctxq_resources.errors import CtxqError
from tests.support.lab import TOPICS, assert_same_tables
from tests.support.model_layer import use_fake_vllm

ROOT = Path(__file__).parents[1]


def test_help_imports_nothing_heavy(lab):
    result = lab.cli("--help", python=["-X", "importtime"])
    assert "verify" in result.stdout and not re.search(r"\| (numpy|pydantic|dagster)$", result.stderr, re.MULTILINE)


def test_an_error_is_one_message_and_leaves_the_results(finished, reference):
    result = finished.edit(readout={"layers": [7]}).cli("run")
    assert result.returncode == 1 and "layer 7 is out of range" in result.stderr and "Traceback" not in result.stderr
    with pytest.warns(OutOfDateWarning, match="`layers` changed"):
        assert_same_tables(finished, reference)
    assert "Traceback" in finished.edit(seed="x").cli("status", "--traceback").stderr


def test_round_genre_and_until_limit_a_run_that_prints_a_line_a_stage(lab, one_figure, capsys):
    lab.write_queries("other", [f"why {topic}" for topic in TOPICS[:4]])
    lab.with_transfer().edit(genres={"other": "other.csv"})
    run(lab.project, ["pooled"], ["tasks"], "packs", False)
    stages = re.findall(r"^(\S+): .*built in", capsys.readouterr().out, re.MULTILINE)
    assert stages == ["prompts", "completions", "packs", "skill_tables", "figures"]
    current = {name for name, status in lab.statuses().items() if status == "current"}
    assert {"feature_packs_pool/pooled/tasks", "target_packs/parent/chat"} <= current
    assert not [name for name in current if "other" in name or "mixed" in name or "fits" in name]
    with pytest.raises(CtxqError, match="no round `polled`"):
        run(lab.project, ["polled"], [], None, False)


def test_vllm_runs_once_in_a_child_that_exits(lab, reference, monkeypatch, tmp_path):
    starts = use_fake_vllm(monkeypatch, tmp_path)
    lab.with_transfer().edit(model={"engine": "vllm"}).build("feature_packs_mix")
    answers = lab.results.table("completions", genre="chat")
    assert answers.text.tolist() == reference.results.table("completions").text.tolist()
    (start,) = starts()
    with pytest.raises(ProcessLookupError):
        os.kill(start["pid"], 0)
    with pytest.raises(CtxqError, match="vLLM failed: MemoryError: the card is full"):
        lab.edit(generation={"max_tokens": 9}).build()


def test_the_wheel_works_outside_the_checkout(lab, tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site := tmp_path / "site")
    script = f"import ctxq_assets.cli as cli; assert cli.__file__.startswith({str(site)!r}); cli.main()"
    for arguments in (["init", "mine"], ["run", lab.path, "--until", "prompts"]):
        subprocess.run(
            [sys.executable, "-c", script, *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(site)},
            check=True,
        )
    assert (tmp_path / "mine" / "contexts.jsonl").exists() and (lab.home / "report" / "index.html").exists()
