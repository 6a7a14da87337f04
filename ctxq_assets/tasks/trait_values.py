"""A trait's value in each cell of a grid. It needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ctxq_resources.store.files import Store


@dataclass(frozen=True)
class TraitValues:
    """In a transfer test, `values` holds the training genre's queries and then the tested genre's."""

    values: np.ndarray  # (contexts, queries), NaN where there is none
    direction: np.ndarray | None = None  # (hidden,), if the values are projections on it
    held_out_directions: np.ndarray | None = None  # (query folds, hidden): each derived without that fold's queries

    def direction_for(self, query_fold: int | None) -> np.ndarray | None:
        """Returns the direction that a fold may use, which no query that it tests has helped to derive."""
        if self.held_out_directions is None or query_fold is None:
            return self.direction
        return self.held_out_directions[query_fold]

    def values_for(self, query_fold: int | None, targets: np.ndarray) -> np.ndarray:
        if self.held_out_directions is None:
            return self.values
        return project(targets, np.asarray(self.direction_for(query_fold)))

    def put(self, store: Store) -> str:
        return store.put_tensors({name: array for name, array in vars(self).items() if array is not None})

    @classmethod
    def get(cls, store: Store, file: str) -> TraitValues:
        return cls(**store.tensors(file))


def project(activations: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """Returns the projections in float64, a row at a time to keep the copies small."""
    return np.stack([rows.astype(float) @ direction for rows in activations])


def mean_of_present(values: np.ndarray) -> np.ndarray:
    """Returns the mean along the first axis of what is not NaN, and NaN where all is."""
    counts = (~np.isnan(values)).sum(0)
    return np.nansum(values, 0, dtype=float) / np.where(counts > 0, counts, np.nan)


def contrasting_direction(targets: np.ndarray, contexts: Sequence[int], against: Sequence[int]) -> np.ndarray:
    """Returns the unit vector from some contexts' mean target to others', or NaN if there is none.

    The difference is taken query by query, so that a missing cell cannot bring a query's own effect into it.
    """
    difference = mean_of_present(mean_of_present(targets[contexts]) - mean_of_present(targets[against]))
    length = np.linalg.norm(difference)
    return difference / length if length > 0 else np.full_like(difference, np.nan)
