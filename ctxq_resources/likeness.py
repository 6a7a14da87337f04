"""How alike two sets of activations are, along their last axis."""

import numpy as np

NOISE = 0.03  # relative; within it, two 16-bit rows can be rightly equal
FAR = 0.1  # relative; well past 16-bit noise
NEARER = 0.7
TYPICAL = 4  # times the median size of a dimension


def cosines(rows: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the cosines. Equal rows score 1 even if they are zero, as a padding token's can be."""
    a, b = rows.astype(float), reference.astype(float)
    with np.errstate(invalid="ignore"):
        found = (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)
        return np.where((a - b == 0).all(-1), 1, np.nan_to_num(found, nan=-1))


def distances(rows: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the distances, relative to the reference's length."""
    return np.linalg.norm(rows - reference, axis=-1) / np.linalg.norm(reference, axis=-1).clip(1e-30)


def any_nearer(rivals: np.ndarray, own: np.ndarray) -> bool:
    """Tell whether some rival's distances, by layer, are clearly under those of the right reading."""
    return bool(rivals.size and (np.median(rivals / own.clip(1e-30), -1) < NEARER).any())


def off_by_a_layer(row: np.ndarray, reference: np.ndarray) -> bool:
    """Tell whether a (layers, hidden) row is nearer to the reference once it is moved up or down a layer."""
    shifted = np.stack([distances(row[1:], reference[:-1]), distances(row[:-1], reference[1:])])
    return any_nearer(shifted, distances(row, reference)[1:])


def off_by_a_token(row: np.ndarray, reference: np.ndarray, shifted: np.ndarray) -> bool:
    """Tell whether a (layers, hidden) row is nearer to one of the `shifted` spans' means than to its own span's.

    A few dimensions hold nearly all of a mean that includes the attention sink. One rounding step of theirs looks like
    a division by one token more or less, so no dimension counts for more than a typical one.
    """
    size = np.abs(reference)
    weights = 1 / np.maximum(size, TYPICAL * np.median(size, -1, keepdims=True)).clip(1e-30)
    return any_nearer(distances(shifted * weights, row * weights), distances(row * weights, reference * weights))
