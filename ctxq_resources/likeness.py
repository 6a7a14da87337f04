"""How alike two sets of activations are, along their last axis."""

import numpy as np

NOISE = 0.03  # relative; within it, two 16-bit rows can be rightly equal
FAR = 0.1  # relative; well past 16-bit noise
NEARER = 0.7


def cosines(rows: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Equal rows score 1 even if they are zero, as a padding token's can be."""
    a, b = rows.astype(float), reference.astype(float)
    with np.errstate(invalid="ignore"):
        found = (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)
        return np.where((a - b == 0).all(-1), 1, np.nan_to_num(found, nan=-1))


def distances(rows: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Relative to the reference's length."""
    return np.linalg.norm(rows - reference, axis=-1) / np.linalg.norm(reference, axis=-1).clip(1e-30)


def any_nearer(rivals: np.ndarray, own: np.ndarray) -> bool:
    """Whether some rival's distances, by layer, are clearly under those of the right reading."""
    return bool(rivals.size and (np.median(rivals / own.clip(1e-30), -1) < NEARER).any())


def off_by_a_layer(row: np.ndarray, reference: np.ndarray) -> bool:
    """Both are (layers, hidden)."""
    shifted = np.stack([distances(row[1:], reference[:-1]), distances(row[:-1], reference[1:])])
    return any_nearer(shifted, distances(row, reference)[1:])
