"""Which cells train and which test: the regimes' folds, and the splits inside a training set."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ctxq_assets.stats.design import MOST_FAMILY_FOLDS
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
    """One split of a regime, with what it holds out. A label is None where the regime sees that whole axis."""

    regime: str
    family_fold: int | None
    query_fold: int | None
    split: Split


def deal_families(family: np.ndarray, most_folds: int | None) -> np.ndarray:
    """Returns each context's family fold. A family has a fold to itself, unless there are too many for that."""
    sizes = np.bincount(family)
    if most_folds is None or len(sizes) <= most_folds:
        return family
    fold = np.empty(len(sizes), dtype=int)
    fold[np.argsort(-sizes, kind="stable")] = np.arange(len(sizes)) % most_folds
    return fold[family]


@dataclass(frozen=True, eq=False)
class Layout:
    """The grid, with its labels as numbers from 0.

    In a transfer test, the last `transfer_queries` columns are the test-only genre's, and are the last query fold.
    """

    valid: np.ndarray  # (contexts, queries), bool
    family: np.ndarray  # (contexts,)
    family_fold: np.ndarray  # (contexts,)
    group: np.ndarray  # (queries,)
    query_fold: np.ndarray  # (queries,)
    transfer_queries: int = 0
    # Every layer asks for the same splits.
    _folds: dict[str, list[Fold]] = field(default_factory=dict, init=False, repr=False)
    _inner_splits: dict[tuple[str, str], list[Split]] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(
        cls,
        valid: np.ndarray,
        families: ArrayLike,
        query_folds: ArrayLike,
        query_groups: ArrayLike | None = None,
        family_folds: int | None = MOST_FAMILY_FOLDS,
    ) -> Layout:
        """Numbers the labels. Queries past the end of `query_folds` are test-only."""
        family, fold = _numbered(families), _numbered(query_folds)
        group = np.arange(valid.shape[1]) if query_groups is None else _numbered(query_groups)
        test_only = valid.shape[1] - len(fold)
        fold = np.concatenate([fold, np.full(test_only, fold.max() + 1)])
        return cls(valid, family, deal_families(family, family_folds), group, fold, test_only)

    @cached_property
    def whole(self) -> Cells:
        return Cells(np.arange(len(self.family)), np.arange(len(self.group)))

    @property
    def tested(self) -> slice:
        """The columns that are tested: all of them, or in a transfer test, the test-only genre's."""
        return slice(-self.transfer_queries, None) if self.transfer_queries else slice(None)

    @property
    def families_with_cells(self) -> int:
        """The number of families that have a valid cell; in a transfer test, in whichever genre has fewer."""
        trained = slice(self.valid.shape[1] - self.transfer_queries)
        return min(len(set(self.family[self.valid[:, columns].any(1)])) for columns in (trained, self.tested))

    def count(self, cells: Cells) -> int:
        return int(self.valid[cells.index].sum())

    def mask(self, cells: Cells) -> np.ndarray:
        inside = np.zeros_like(self.valid)
        inside[cells.index] = True
        return inside & self.valid

    def folds(self, regime: str) -> list[Fold]:
        """Returns those folds of a regime that have a cell to test."""
        if regime not in self._folds:
            self._folds[regime] = self._find_folds(regime)
        return list(self._folds[regime])

    def inner_splits(self, train: Cells, regime: str) -> list[Split]:
        """Returns the splits of `nested`. Each holds out, from a training set, what the regime holds out."""
        if (train.key, regime) not in self._inner_splits:
            self._inner_splits[train.key, regime] = self._find_inner_splits(train, regime)
        return list(self._inner_splits[train.key, regime])

    def _find_folds(self, regime: str) -> list[Fold]:
        family_folds: list[int | None] = np.unique(self.family_fold).tolist()
        query_folds: list[int | None] = np.unique(self.query_fold).tolist()
        if self.transfer_queries:
            query_folds = query_folds[-1:]
        if regime == "unseen_family":
            query_folds = [None]
        if regime == "unseen_query":
            family_folds = [None]
        folds = [
            Fold(regime, family_fold, query_fold, self._hold_out(self.whole, family_fold, query_fold))
            for query_fold in query_folds
            for family_fold in family_folds
        ]
        folds = [fold for fold in folds if self.count(fold.split.test[0])]
        if not folds or any(self.count(fold.split.train) < 2 for fold in folds):
            raise InputError(f"too many cells are missing: a fold of `{regime}` has nothing to train on")
        return folds

    def _find_inner_splits(self, train: Cells, regime: str) -> list[Split]:
        family_folds = np.unique(self.family_fold[train.contexts])
        query_folds = np.unique(self.query_fold[train.queries])
        count = min(INNER_SPLITS, len(query_folds))
        if regime != "unseen_query":
            count = min(count, len(family_folds))
        splits = [
            self._hold_out(
                train,
                None if regime == "unseen_query" else family_folds[j::count],
                None if regime == "unseen_family" else query_folds[j::count],
            )
            for j in range(count)
        ]
        return [split for split in splits if self.count(split.train) and self.count(split.test[0])]

    def blend_split(self, train: Cells) -> Split:
        """Leaves out the last family fold and every fourth query, and tests on all that is left out."""
        family_fold = self.family_fold[train.contexts]
        last = family_fold == family_fold.max()
        fourth = np.arange(len(train.queries)) % 4 == 0
        kept = Cells(train.contexts[~last], train.queries[~fourth])
        if not self.count(kept):
            raise InputError("too few cells for a blend: its inner split has nothing to train on")
        rest = Cells(train.contexts[last], train.queries), Cells(kept.contexts, train.queries[fourth])
        return Split(kept, rest)

    def _hold_out(self, cells: Cells, family_folds: ArrayLike | None, query_folds: ArrayLike | None) -> Split:
        train_contexts, test_contexts = _divide(cells.contexts, self.family_fold, family_folds)
        train_queries, test_queries = _divide(cells.queries, self.query_fold, query_folds)
        return Split(Cells(train_contexts, train_queries), (Cells(test_contexts, test_queries),))


def _numbered(labels: ArrayLike) -> np.ndarray:
    return np.unique(np.asarray(labels), return_inverse=True)[1]


def _divide(members: np.ndarray, folds: np.ndarray, held_out: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
    """Returns the members that train and those that test. With nothing held out, all do both."""
    if held_out is None:
        return members, members
    held = (folds[members, None] == np.atleast_1d(held_out)).any(1)
    return members[~held], members[held]
