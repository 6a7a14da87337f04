"""Which cells train and which test: the regimes' folds, and the splits inside a training set."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ctxq_resources.errors import InputError

REGIMES = ("both_unseen", "unseen_family", "unseen_query", "transfer")
INNER_SPLITS = 3


@dataclass(frozen=True, eq=False)
class Cells:
    """A rectangle of the grid: these contexts x these queries."""

    contexts: np.ndarray
    queries: np.ndarray

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(self.contexts.tobytes() + b"x" + self.queries.tobytes()).hexdigest()[:16]

    @cached_property
    def index(self) -> tuple[np.ndarray, np.ndarray]:
        return self.contexts[:, None], self.queries[None]


@dataclass(frozen=True)
class Split:
    train: Cells
    test: tuple[Cells, ...]


@dataclass(frozen=True)
class Fold:
    regime: str
    family: int | None  # what is held out; None where the regime sees that whole axis
    query_fold: int | None
    split: Split


@dataclass(frozen=True, eq=False)
class Layout:
    """The grid. In a transfer test, the last `transfer_queries` columns are the test-only genre's."""

    valid: np.ndarray  # (contexts, queries), bool
    family: np.ndarray  # (contexts,), the rank of each family's label
    query_fold: np.ndarray  # (queries,)
    transfer_queries: int = 0

    @classmethod
    def of(cls, valid: np.ndarray, families: object, query_folds: object) -> "Layout":
        """Queries past the end of `query_folds` are test-only."""
        family = np.unique(np.asarray(families), return_inverse=True)[1]
        fold = np.unique(np.asarray(query_folds), return_inverse=True)[1]
        extra = valid.shape[1] - len(fold)
        return cls(valid, family, np.concatenate([fold, np.full(extra, fold.max() + 1)]), extra)

    @property
    def tested(self) -> slice:
        return slice(-self.transfer_queries, None)

    def count(self, cells: Cells) -> int:
        return int(self.valid[cells.index].sum())

    def mask(self, cells: Cells) -> np.ndarray:
        inside = np.zeros_like(self.valid)
        inside[cells.index] = True
        return inside & self.valid

    def folds(self, regime: str) -> list[Fold]:
        families: list[int | None] = np.unique(self.family).tolist()
        query_folds: list[int | None] = np.unique(self.query_fold).tolist()
        if regime == "transfer":
            query_folds = query_folds[-1:]
        whole = Cells(np.arange(len(self.family)), np.arange(len(self.query_fold)))
        folds = [
            Fold(regime, family, query_fold, self._hold_out(whole, _listed(family), _listed(query_fold)))
            for query_fold in ([None] if regime == "unseen_family" else query_folds)
            for family in ([None] if regime == "unseen_query" else families)
        ]
        folds = [fold for fold in folds if self.count(fold.split.test[0])]
        if not folds or any(self.count(fold.split.train) < 2 for fold in folds):
            raise InputError(f"too many cells are missing: a fold of `{regime}` has nothing to train on")
        return folds

    def inner_splits(self, train: Cells, regime: str) -> list[Split]:
        """The splits of `nested`: each holds out, from a training set, what the regime holds out."""
        families = np.unique(self.family[train.contexts])
        query_folds = np.unique(self.query_fold[train.queries])
        count = min(INNER_SPLITS, len(families), len(query_folds))
        splits = [
            self._hold_out(
                train,
                None if regime == "unseen_query" else families[j::count],
                None if regime == "unseen_family" else query_folds[j::count],
            )
            for j in range(count)
        ]
        return [split for split in splits if self.count(split.train) and self.count(split.test[0])]

    def blend_split(self, train: Cells) -> Split:
        """Leaves out the last family and every fourth query, and tests on all that is left out."""
        last = self.family[train.contexts] == self.family[train.contexts].max()
        fourth = np.arange(len(train.queries)) % 4 == 0
        kept = Cells(train.contexts[~last], train.queries[~fourth])
        if not self.count(kept):
            raise InputError("too few cells for a blend: its inner split has nothing to train on")
        rest = Cells(train.contexts[last], train.queries), Cells(kept.contexts, train.queries[fourth])
        return Split(kept, rest)

    def _hold_out(self, cells: Cells, families: np.ndarray | None, query_folds: np.ndarray | None) -> Split:
        contexts = _divide(cells.contexts, self.family, families)
        queries = _divide(cells.queries, self.query_fold, query_folds)
        return Split(Cells(contexts[0], queries[0]), (Cells(contexts[1], queries[1]),))


def _listed(label: int | None) -> np.ndarray | None:
    return None if label is None else np.array([label])


def _divide(members: np.ndarray, labels: np.ndarray, out: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    if out is None:
        return members, members
    held = (labels[members, None] == out).any(1)
    return members[~held], members[held]
