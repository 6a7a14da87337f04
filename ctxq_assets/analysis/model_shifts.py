"""From a compared model's shift at one layer to the rows of its tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ctxq_assets.analysis.fitted import Rows
from ctxq_assets.stats import Resampler
from ctxq_assets.stats.model_shift import NO_SHIFT, Shift
from ctxq_assets.stats.shifts import context_shifts
from ctxq_assets.tasks.grid import PromptGrid


def share_rows(shifts: Mapping[str, Shift], lengths: Mapping[str, np.ndarray]) -> Rows:
    """Gives each part's RMS length and, unless that is only rounding, its shares."""
    rows = Rows()
    for part, shift in shifts.items():
        if not np.isnan(lengths[part]).all():
            size = float(np.sqrt(np.nanmean(np.square(lengths[part]))))
            rows.append({"part": part, "size": size} | (shift.shares() if size > NO_SHIFT else {}))
    return rows


def context_rows(lengths: Mapping[str, np.ndarray], changed: np.ndarray, grid: PromptGrid) -> Rows:
    """Ranks the contexts by the RMS of their cells' total shifts. `changed` is each cell's share of new answers."""
    sizes = {part: context_shifts(cells) for part, cells in lengths.items()}
    resampler = Resampler(["one context"], grid.groups, draws=1)
    rows = Rows()
    for index in np.argsort(-sizes["total"], kind="stable"):
        cells = lengths["total"][index : index + 1]
        known = ~np.isnan(cells)
        if not known.any():
            continue
        square = resampler.over_queries(np.nan_to_num(np.square(cells)), known.astype(float))
        low, high = np.sqrt(np.clip([square.low, square.high], 0, None))
        row: dict[str, Any] = {"context_id": grid.contexts[index], "family": grid.families[index]}
        row |= {part: size[index] for part, size in sizes.items()}
        rows.append(row | {"rank": len(rows) + 1, "low": low, "high": high, "changed": changed[index, known[0]].mean()})
    return rows
