"""In-sample descriptions of the targets: whose variance it is, and how far each context moves them."""

import numpy as np


def variance_shares(targets: np.ndarray) -> dict[str, float]:
    """Shares of context means, query means and the remainder. `targets` is NaN at missing cells."""
    valid = ~np.isnan(targets[..., 0])
    mean = sum(row[keep].sum(0, dtype=float) for row, keep in zip(targets, valid)) / valid.sum()
    by_query = np.zeros(targets.shape[1:])
    total = context = 0.0
    for row, keep in zip(targets, valid):  # a context at a time, to keep float64 copies small
        centred = row[keep] - mean
        by_query[keep] += centred
        total += np.vdot(centred, centred)
        context += np.square(centred.sum(0)).sum() / max(1, keep.sum())
    query = (np.square(by_query).sum(1) / valid.sum(0).clip(1)).sum()
    shares = {"context": float(context / total), "query": float(query / total)}
    return shares | {"interaction": 1 - sum(shares.values())}


def context_shifts(targets: np.ndarray, default: int) -> np.ndarray:
    """Each context's RMS distance from the default context's target for the same query.

    The unit is the RMS distance between two queries' targets under the default context.
    """
    reference = targets[default].astype(float)
    present = reference[~np.isnan(reference[:, 0])]
    unit = 2 * present.var(0, ddof=1).sum() if len(present) > 1 else np.nan
    squares = np.stack([np.square(row - reference).sum(1) for row in targets])
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.sqrt(np.nansum(squares, 1) / (~np.isnan(squares)).sum(1) / unit)
