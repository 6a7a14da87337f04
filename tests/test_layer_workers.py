"""Layers that are handed to other processes give what this one would, and their faults are not lost."""

import os
import subprocess
import sys
from functools import partial

import pytest
import torch

from ctxq_assets.tasks import layer_workers
from ctxq_resources.store.opening import open_store
from tests.support.lab import assert_same_tables

pytestmark = pytest.mark.xdist_group("layer_workers")  # they share one worker


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(layer_workers, "FEWEST_FOR_PROCESSES", 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


def test_a_worker_fits_a_layer_as_this_process_does(lab, reference, calls):
    torch.set_num_threads(1)
    lab.build(until="feature_packs_mix")
    torch.set_num_threads(2)
    lab.build(until=None)
    assert (calls["fitted"], calls["drawn"]) == (1, 1)  # of two layers
    assert_same_tables(lab, reference)


def test_what_fails_in_a_worker_is_done_here_or_raised_here(tmp_path):
    do = partial(layer_workers.do_layers, cells=1, store=open_store(str(tmp_path)))
    ended = []
    with pytest.raises(FileNotFoundError, match="absent"):
        do([partial(os.stat, tmp_path), partial(os.stat, tmp_path / "absent")], advance=lambda: None)
    layer_workers._worker(1, 1).process.kill()
    do([partial(os.mkdir, tmp_path / name) for name in "abcd"], advance=lambda: ended.append(1))
    layer_workers._worker.cache_clear()
    assert len(ended) == 4 and all((tmp_path / name).is_dir() for name in "abcd")


def test_a_worker_ends_when_its_input_closes():
    ended = subprocess.run([sys.executable, "-m", layer_workers.__name__], stdin=subprocess.DEVNULL, timeout=120)
    assert ended.returncode == 0
