import os
import shutil
from collections import Counter

import pytest
from hypothesis import settings

from ctxq_resources.collector import collect_garbage_seldom

# Tests run side by side, download nothing, and need no GPU's memory.
os.environ |= {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false", "HF_HUB_OFFLINE": "1"}
collect_garbage_seldom()
settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The longest go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: not any(word in item.name for word in ("cron_tick", "kill_9", "full_grid")))


@pytest.fixture
def one_figure(monkeypatch):
    """Drawing all of them is slow, and test_report.py does it."""
    from ctxq_assets.report import page

    monkeypatch.setattr(page, "FIGURES", {"headline": page.FIGURES["headline"]})


@pytest.fixture(autouse=True)
def no_default_credentials(monkeypatch):
    """Looking for them would probe a metadata address."""
    monkeypatch.setattr("google.auth.default", lambda *_, **__: pytest.fail("a client asked for default credentials"))


@pytest.fixture(autouse=True)
def no_measured_rates(monkeypatch, tmp_path):
    """What `ctxq doctor` has measured on this machine must not change an estimate."""
    monkeypatch.setenv("CTXQ_RATES", str(tmp_path / "rates.json"))


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from tests.support.tiny import save_tiny_model

    return save_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def lab(tmp_path, tiny_model):
    from tests.support.lab import Lab

    return Lab(tmp_path, tiny_model)


@pytest.fixture(scope="session")
def reference(tmp_path_factory, tiny_model):
    """A study that ran to its end, undisturbed. Tests only read it."""
    from tests.support.lab import Lab

    lab = Lab(tmp_path_factory.mktemp("reference"), tiny_model)
    lab.build(until=None)
    lab.results.table("skill")
    return lab


@pytest.fixture
def finished(tmp_path, reference):
    """A copy of it, study and home together."""
    from tests.support.lab import Lab

    return Lab(shutil.copytree(reference.folder, tmp_path / "copy"))


@pytest.fixture
def calls(monkeypatch):
    """Counts the work that is really done."""
    from ctxq_assets.tasks import model_task, readout_task
    from ctxq_resources.model import answer_audit, audit

    counts = Counter()

    def count(module, name, label, amount):
        real = getattr(module, name)

        def counted(*arguments):
            counts[label] += amount(*arguments)
            return real(*arguments)

        monkeypatch.setattr(module, name, counted)

    count(answer_audit, "generate", "generated", lambda _, prompts, *__: len(prompts))
    for module in (audit, model_task):
        count(module, "capture", "targets", lambda _, reads, *__: sum(read.group == "target" for read in reads))
        count(module, "capture", "features", lambda _, reads, *__: sum(read.group != "target" for read in reads))
    count(readout_task, "_fit_layer", "fitted", lambda *_: 1)
    count(readout_task, "_draw_layer", "drawn", lambda *_: 1)
    return counts


@pytest.fixture
def instance(tmp_path):
    """A Dagster instance with no history."""
    from ctxq_assets.graph.instance import open_instance
    from ctxq_assets.lineage.home import Home

    with open_instance(Home(tmp_path / "history")) as opened:
        yield opened
