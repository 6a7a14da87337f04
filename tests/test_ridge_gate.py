"""The ridge gate against planted faults."""

import pytest

from ctxq_assets.readout import pca, press
from ctxq_assets.readout.ridge_gate import ridge_gate
from ctxq_assets.readout.splits import Layout, Split


def test_it_passes_and_runs_the_iteration_to_its_end(monkeypatch):
    exact, widths = pca._exact, []
    monkeypatch.setattr(pca, "_exact", lambda rows, rank: widths.append(rows.shape[1]) or exact(rows, rank))
    assert ridge_gate().status == "passed"
    assert max(widths) < pca.EXACT_UP_TO


def inner_splits_test_on_their_training_cells(monkeypatch):
    real = Layout.inner_splits
    monkeypatch.setattr(Layout, "inner_splits", lambda *given: [Split(s.train, (s.train,)) for s in real(*given)])


def one_inner_split_is_lost(monkeypatch):
    real = Layout.inner_splits
    monkeypatch.setattr(Layout, "inner_splits", lambda *given: real(*given)[1:])


def press_prefers_small_penalties(monkeypatch):
    real = press.lowest
    monkeypatch.setattr(press, "lowest", lambda errors: (real(errors) - 1).clamp(min=0))


def the_iteration_stops_early(monkeypatch):
    monkeypatch.setattr(pca, "SETTLED", 2)


def the_iteration_misses_rows(monkeypatch):
    real = pca._krylov
    monkeypatch.setattr(pca, "_krylov", lambda pieces, *rest: real(pieces[:-1], *rest))


@pytest.mark.parametrize(
    ("plant", "blamed"),
    [
        (inner_splits_test_on_their_training_cells, "`nested`"),
        (one_inner_split_is_lost, "`nested`"),
        (press_prefers_small_penalties, "`press`"),
        (the_iteration_stops_early, "iterative PCA"),
        (the_iteration_misses_rows, "iterative PCA"),
    ],
)
def test_a_planted_fault_fails_it_and_is_named(monkeypatch, plant, blamed):
    plant(monkeypatch)
    gate = ridge_gate()
    assert gate.status == "failed" and blamed in gate.detail and "more" not in gate.detail
