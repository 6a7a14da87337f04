"""How far a prompt's activations lie from those that a map was fitted on."""

import numpy as np

from ctxq_assets.readout.basis import CONSTANT
from ctxq_assets.readout.splits import Layout


def novelty(rows: np.ndarray, mean: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Returns the mean squared z-score of each row. The training rows' own average 1."""
    return np.square((rows - mean) * scale).mean(-1)


def novelty_limit(values: np.ndarray, layout: Layout) -> float:
    """Returns the highest novelty of any of a part's own rows, each judged without its family or its query fold.

    The held-out errors include prompts that were this novel, and none that was more so.
    """
    per_context, per_query = values.shape[1] == 1, values.shape[0] == 1
    family_fold = layout.family_fold[:, None] if not per_query else np.zeros((1, 1), int)
    query_fold = layout.query_fold[None] if not per_context else np.zeros((1, 1), int)
    present = ~np.isnan(values[..., 0])
    limit = 1.0
    for folds in (family_fold, query_fold):
        for fold in np.unique(folds):
            train, test = values[present & (folds != fold)], values[present & (folds == fold)]
            if len(train) > 1 and len(test):
                mean, deviation = train.mean(0, dtype=float), train.std(0, dtype=float)
                scale = 1 / np.where(deviation > CONSTANT * np.abs(mean), deviation, np.inf)
                limit = max(limit, float(novelty(test, mean, scale).max()))
    return limit
