"""How fitted maps relate: the angles between what they write, and how one part's map changes beside another."""

from dataclasses import dataclass

import numpy as np

EXPLAINED = 0.9  # a map's subspace holds this share of what it writes
CHANCE_DRAWS = 20


@dataclass(frozen=True)
class Change:
    size: float  # |after - before| / |before|
    cosine: float


def written_subspace(written: np.ndarray) -> np.ndarray:
    """Returns the fewest orthonormal columns that hold most of what a map writes. `written` is (rows, outputs).

    All of it would say little: two maps of full rank span the same space, whatever they write.
    """
    squares, axes = np.linalg.eigh(written.T @ written)
    if not squares[-1] > 0:
        return axes[:, :0]
    count = 1 + np.searchsorted(np.cumsum(squares[::-1]) / squares.sum(), EXPLAINED)
    return axes[:, ::-1][:, :count]


def principal_angles(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the angles in degrees between two subspaces with orthonormal columns, the smallest first."""
    return np.degrees(np.arccos(np.linalg.svd(first.T @ second, compute_uv=False).clip(0, 1)))


def chance_angles(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the mean angles between `first` and a random subspace of the size of `second`."""
    noise = np.random.default_rng(0).standard_normal((CHANCE_DRAWS, *second.shape))
    return np.mean([principal_angles(first, np.linalg.qr(draw).Q) for draw in noise], 0)


def change(before: np.ndarray, after: np.ndarray) -> Change | None:
    """Compares what two maps write on the same rows. It returns None if either writes nothing."""
    lengths = np.linalg.norm(before), np.linalg.norm(after)
    if not all(lengths):
        return None
    return Change(float(np.linalg.norm(after - before) / lengths[0]), float(np.vdot(before, after) / np.prod(lengths)))
