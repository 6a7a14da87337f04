"""Faults to plant in the capture."""

from dataclasses import replace

from ctxq_assets.tasks import model_task
from ctxq_resources.model import audit


def plant_in_capture(monkeypatch, fault):
    real = audit.capture

    def faulty(model, reads, way, _advance, pooled):
        return fault(lambda wanted: real(model, wanted, way, None, pooled), reads)

    monkeypatch.setattr(audit, "capture", faulty)


def leave_rows_to_capture(monkeypatch):
    """Generation then pools nothing, as under vLLM, so a fault that is planted after it still has rows to spoil."""
    monkeypatch.setattr(model_task.ModelWorker, "_riders", lambda *_: None)


def swapped_rows(capture, reads):
    rows = capture(reads)
    keys = [read.key for read in reads if read.group == "target"]
    return rows | {key: rows[keys[index ^ 1]] for index, key in enumerate(keys[: len(keys) // 2 * 2])}


def span_off_by_one(capture, reads):
    moved = [replace(read, start=read.start + 1) if read.group.startswith("full:mean") else read for read in reads]
    rows = capture(moved)
    return {read.key: rows[other.key] for read, other in zip(reads, moved)}


def layer_off_by_one(capture, reads):
    return {key: row[[0, 0, 1]] for key, row in capture(reads).items()}


def wrong_context(capture, reads):
    rows, contexts = capture(reads), [read.key for read in reads if read.group.startswith("ctx:last")]
    return rows | {key: rows[contexts[index - 1]] for index, key in enumerate(contexts)}
