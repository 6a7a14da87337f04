import contextlib
import errno
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from collections import Counter

import dagster as dg
import duckdb
import pytest

from ctxq_assets.commands.run import run
from ctxq_assets.commands.upkeep import verify
from ctxq_resources.errors import InputError, StoreError
from tests.support.lab import assert_same_tables


def killable(lab, log, fatal):
    return [sys.executable, "-m", "tests.support.killed_run", str(log), fatal, "run", str(lab.path), "--round=parent"]


def test_kill_9_in_each_stage_loses_only_the_shard_in_flight(lab, reference, tmp_path):
    log = tmp_path / "log"
    lab.edit(regeneration=0)
    for stage in ("generate", "capture", "_fit_layer", "_draw_layer", "_shown", "findings"):
        assert subprocess.run(killable(lab, log, stage), capture_output=True).returncode == -9, stage
    assert subprocess.run(killable(lab, log, "none"), capture_output=True).returncode == 0
    work = Counter(log.read_text().split())
    shards = len(lab.project.store.records("shards/rows"))
    assert [work[name] for name in ("generate", "capture", "_fit_layer", "_draw_layer")] == [
        4 + 2,  # a shard of answers is in flight until its pooled rows have passed their gate
        shards + 1,
        2 + 1,
        2 + 1,
    ]
    assert_same_tables(lab, reference, round="parent")
    with dg.DagsterInstance.from_config(str(lab.home / "dagster")) as instance:
        assert all(run.is_finished for run in instance.get_runs())


def test_two_runs_on_one_home_do_the_work_once_while_a_notebook_holds_the_tables(finished, tmp_path):
    log = tmp_path / "log"
    finished.edit(readout={"layers": [0, 1, 2]})
    with duckdb.connect(finished.home / "skill.duckdb") as notebook:
        runs = [subprocess.Popen(killable(finished, log, "none"), stdout=subprocess.DEVNULL) for _ in range(2)]
        assert [run.wait() for run in runs] == [0, 0]
        assert notebook.execute("SELECT count(DISTINCT layer) FROM skill").fetchall() == [(2,)]
        assert set(finished.results.table("skill").layer) == {0, 1, 2}
    assert log.read_text().split().count("_fit_layer") == 1


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def flip_target_bits(path):
    data = bytearray(path.read_bytes())
    start = 8 + int.from_bytes(data[:8], "little")
    data[start + json.loads(data[8:start])["target/1"]["data_offsets"][0]] ^= 1
    path.write_bytes(data)


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])


@pytest.mark.parametrize("damage", [flip_a_bit, truncate, os.unlink])
@pytest.mark.parametrize(
    ("name", "role"), [("target_packs", "shard 0"), ("completions", "answers"), ("fits", "scores 1")]
)
def test_verify_names_a_damaged_file_and_a_run_rebuilds_it(finished, reference, damage, name, role):
    file = finished.state(f"{name}/parent/chat").manifest.files[role]
    damage(finished.home / "store" / "blobs" / file)
    with pytest.raises(StoreError, match=file):
        verify(finished.project)
    assert f"{name}/parent/chat" in finished.build()
    verify(finished.project)
    assert_same_tables(finished, reference)


@pytest.mark.parametrize("damage", [flip_target_bits, truncate])
def test_a_damaged_pack_never_gives_a_number(finished, damage):
    damage(finished.home / "store" / "blobs" / finished.state("target_packs/parent/chat").manifest.files["shard 0"])
    with pytest.raises(StoreError, match="is corrupt"):
        finished.edit(readout={"rank": 2}).build()
    assert not any(finished.state(f"fits/{name}/chat").manifest for name in ("parent", "pooled", "mixed"))


def test_a_full_disk_is_explained_and_loses_nothing(lab, reference, monkeypatch, calls):
    real = os.fsync

    def fsync(descriptor):
        if os.fstat(descriptor).st_size > 50_000:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(StoreError, match="No space left on device. Finished work is kept"):
            lab.build()
    assert not list((lab.home / "store" / "partial").iterdir())
    lab.build()
    assert calls["generated"] == 56 + 2
    assert_same_tables(lab, reference)


def test_a_full_disk_under_dagsters_history_is_explained(finished, monkeypatch, tmp_path):
    def fill_a_database(*_, **__):
        with contextlib.closing(sqlite3.connect(tmp_path / "small.db")) as database:
            database.executescript("PRAGMA max_page_count = 2; CREATE TABLE t AS SELECT zeroblob(100000)")

    monkeypatch.setattr(dg.DagsterInstance, "create_run_for_job", fill_a_database)
    with pytest.raises(StoreError, match="No space left on device. Finished work is kept"):
        run(finished.edit(readout={"rank": 2}).project, [], [], None, False)


def test_a_read_only_home_can_be_read_and_says_why_it_cannot_be_built_in(finished, one_figure):
    run(finished.project, [], [], None, False)
    subprocess.run(["chmod", "-R", "a-w", finished.folder], check=True)
    # Root may write anywhere until it gives that right up.
    as_a_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []

    def cli(command):
        return subprocess.run([*as_a_user, *finished.command(command)], capture_output=True, text=True)

    try:
        for command, said in {"status": "are current", "verify": "match", "run": "is current", "gc": "Would"}.items():
            assert said in (result := cli(command)).stdout and result.returncode == 0, result.stderr
        finished.path.chmod(0o644)
        finished.edit(readout={"rank": 2})
        assert "is read-only, and this would write to it" in cli("run").stderr
    finally:
        subprocess.run(["chmod", "-R", "u+w", finished.folder], check=True)


def test_disk_space_is_checked_first(lab, monkeypatch, calls):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(1, 1, 100))
    with pytest.raises(InputError, match="GB free"):
        lab.build()
    assert not calls
