"""A run's one measure of its progress, on a clock that the test moves."""

from types import SimpleNamespace

import pytest

from ctxq_assets.graph import headway
from ctxq_assets.graph.headway import Headway, Voice
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.plan import Plan
from ctxq_resources.progress import Update


def test_the_time_left_follows_the_models_pace_and_leaves_out_its_loading(finished, monkeypatch):
    clock, shown = SimpleNamespace(now=0), []
    monkeypatch.setattr(headway, "time", SimpleNamespace(monotonic=lambda: clock.now))
    project, node = finished.edit(generation={"max_tokens": 3}).project, Node.named("completions/parent/chat")
    run = Headway(project, Voice(print, shown.append))
    run.expect(Plan(project), [node])
    run.begin(node)
    for clock.now, done in [(500, 1), (510, 2), (520, 3), (520, 0)]:
        run.hear(Update("Generating", done, 10, None))
    views = headway.SECONDS_FOR_THE_VIEWS
    assert [update.seconds_left for update in shown[:2]] == [None, None]
    assert [update.seconds_left - views for update in shown[2:]] == pytest.approx([80, 70, 70])
    assert [update.done for update in shown] == sorted(update.done for update in shown) and 0.8 < shown[-1].done < 1
