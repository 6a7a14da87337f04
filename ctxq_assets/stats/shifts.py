"""How far each context moves the targets from the default context's."""

import numpy as np


def cell_shifts(targets: np.ndarray, default: int) -> np.ndarray:
    """Returns each cell's distance from the default context's target for the same query: (contexts, queries).

    The unit is the RMS distance between two queries' targets under the default context. A shift is NaN where
    either target is missing, and everywhere if that unit is zero.
    """
    reference = targets[default].astype(float)
    present = reference[~np.isnan(reference[:, 0])]
    unit_squared = 2 * present.var(0, ddof=1).sum() if len(present) > 1 else 0
    if not unit_squared:
        return np.full(targets.shape[:2], np.nan)
    return np.sqrt(np.stack([np.square(row - reference).sum(1) for row in targets]) / unit_squared)


def context_shifts(shifts: np.ndarray) -> np.ndarray:
    """Returns the RMS of each context's cell shifts, or NaN for a context that has none."""
    counts = (~np.isnan(shifts)).sum(1)
    return np.sqrt(np.nansum(np.square(shifts), 1) / np.where(counts > 0, counts, np.nan))
