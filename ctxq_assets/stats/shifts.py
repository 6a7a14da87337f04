"""How far each context moves the targets from the default context's."""

import numpy as np


def shift_unit(targets: np.ndarray, default: int) -> float:
    """Returns the RMS distance between two queries' targets under the default context, or NaN if it is zero."""
    present = targets[default][~np.isnan(targets[default, :, 0])].astype(float)
    squared = 2 * present.var(0, ddof=1).sum() if len(present) > 1 else 0
    return float(np.sqrt(squared)) or np.nan


def cell_shifts(targets: np.ndarray, default: int) -> np.ndarray:
    """Returns each cell's distance from the default context's target for the same query: (contexts, queries).

    It is measured in `shift_unit`, and is NaN where either target is missing.
    """
    reference = targets[default].astype(float)
    return np.stack([np.linalg.norm(row - reference, axis=1) for row in targets]) / shift_unit(targets, default)


def context_shifts(shifts: np.ndarray) -> np.ndarray:
    """Returns the RMS of each context's cell shifts, or NaN for a context that has none."""
    counts = (~np.isnan(shifts)).sum(1)
    return np.sqrt(np.nansum(np.square(shifts), 1) / np.where(counts > 0, counts, np.nan))
