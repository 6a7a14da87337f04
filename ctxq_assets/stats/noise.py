"""How much the targets of one cell's sampled answers differ from each other."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Noise:
    """Variances summed over dimensions: (contexts, queries), and zero at missing cells."""

    of_one_answer: np.ndarray
    of_the_target: np.ndarray  # which is the mean over the cell's samples


def sampling_noise(samples: np.ndarray, axes: np.ndarray | None = None) -> Noise | None:
    """Returns the variance within cells, or None if no cell has two samples.

    Args:
        samples: (samples, contexts, queries, hidden), NaN where one is missing.
        axes: (hidden, rank), to measure it along these alone.
    """
    present = ~np.isnan(samples[..., 0])
    counts = present.sum(0)
    if counts.max() < 2:
        return None
    squares = np.zeros(counts.shape)
    for context in range(len(counts)):  # one at a time, to keep the copies small
        kept = present[:, context, :, None]
        rows = np.where(kept, samples[:, context], 0).astype(float)
        deviations = (rows - rows.sum(0) / counts[context, :, None].clip(1)) * kept
        squares[context] = np.square(deviations if axes is None else deviations @ axes).sum((0, 2))
    freedom = (counts - 1).clip(0)
    # A cell with one sample is as noisy as any other, but cannot show it.
    variance = np.where(counts == 1, squares.sum() / freedom.sum(), squares / freedom.clip(1))
    return Noise(variance, variance / counts.clip(1))
