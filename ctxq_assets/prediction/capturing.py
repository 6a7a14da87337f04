"""Capture one layer of new prompts, on this machine. The rows are used once, and are not stored."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ctxq_assets.assets.inputs.model_files import device_map_of, model_location
from ctxq_assets.assets.inputs.stored import grid_of
from ctxq_assets.lineage.step import Step
from ctxq_assets.tasks.grid import ReadGrid
from ctxq_assets.tasks.row_gates import identity_gates
from ctxq_resources.gates import enforce
from ctxq_resources.model.audit import checked_capture
from ctxq_resources.model.capture import capture
from ctxq_resources.model.loaded import load
from ctxq_resources.model.reads import Read, in_shards
from ctxq_resources.progress import Tracker

SHARD_CELLS, GATED_READS = 256, 3


def capture_layer(step: Step, grids: Mapping[str, ReadGrid], layer: int) -> dict[str, np.ndarray]:
    """Returns each part's (contexts or 1, queries or 1, hidden), once a sample has passed the identity gates."""
    identity = grid_of(step).model
    model = load(identity, model_location(step.project, identity), device_map_of(step))
    by_cell = any(len(grid) > 1 and len(grid[0]) > 1 for grid in grids.values())
    wanted = {
        part: [[read if by_cell else _without_a_prefix(read) for read in line if read] for line in grid]
        for part, grid in grids.items()
    }
    distinct = {part: {read.key: read for line in grid for read in line} for part, grid in wanted.items()}

    sample: list[Read] = []
    for reads in distinct.values():
        by_length = sorted(reads.values(), key=lambda read: read.length)
        sample += {read.key: read for read in [*by_length[: GATED_READS - 1], by_length[-1]]}.values()
    checked = checked_capture(model, sample)
    enforce(identity_gates(checked.scores, {read.group for read in sample}))

    rows = {key: row[layer].clone() for key, row in checked.rows.items()}
    rest = {key: read for reads in distinct.values() for key, read in reads.items() if key not in rows}
    tracker = Tracker("Capturing", len(rest))
    for shard in in_shards(rest.values(), SHARD_CELLS):
        rows |= {key: row[layer].clone() for key, row in capture(model, shard, checked.way, tracker.advance).items()}
    return {
        part: np.array([[rows[read.key].numpy() for read in line] for line in grid]) for part, grid in wanted.items()
    }


def _without_a_prefix(read: Read) -> Read:
    """Contexts that no query follows share no work, but with no prefix each they go through the model together."""
    return replace(read, prefix=(), suffix=read.prefix) if read.in_prefix else read
