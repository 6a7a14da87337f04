"""The two ways to rearrange a grid's targets under the null: by whole contexts and queries, or cell by cell.

Moving whole contexts and queries keeps the targets' own family, context and query effects, which is what makes the
null as wide as it should be. A *block* is a family of contexts or a group of queries, and moves as one.

Folds move onto folds, too. A draw's training set is then some other fold's real training set, so that fold's target
basis is the one that a refit would find. Without this, a draw would be tested on cells that its basis was fitted to.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ctxq_assets.readout.splits import Fold, Layout

PERMUTE = ("axes", "cells")


class Permutations(Protocol):
    def __len__(self) -> int:
        """Returns the number of draws."""

    def sources(self, draws: np.ndarray) -> np.ndarray:
        """Returns, for these draws, the flat position that each cell's target comes from: (cells, draws)."""

    def bases(self, folds: Sequence[Fold]) -> np.ndarray:
        """Returns the index of the fold whose target basis each fold uses in each draw: (folds, draws)."""


@dataclass(frozen=True)
class CellPermutations:
    valid: np.ndarray  # (contexts, queries)
    order: np.ndarray  # (draws, valid cells): cell i takes cell [d, i]'s target

    def __len__(self) -> int:
        return len(self.order)

    def sources(self, draws: np.ndarray) -> np.ndarray:
        cells = np.flatnonzero(self.valid).astype(np.int32)
        sources = np.zeros((self.valid.size, len(draws)), dtype=np.int32)
        sources[cells] = cells[self.order[draws].T]
        return sources

    def bases(self, folds: Sequence[Fold]) -> np.ndarray:
        return np.repeat(np.arange(len(folds))[:, None], len(self), 1)


@dataclass(frozen=True)
class Moves:
    """How one axis is rearranged in each draw."""

    members: np.ndarray  # (draws, members): the member that each one takes its targets from
    folds: np.ndarray  # (draws, folds): the fold that those come from


@dataclass(frozen=True)
class AxisPermutations:
    contexts: Moves
    queries: Moves

    def __len__(self) -> int:
        return len(self.contexts.members)

    def sources(self, draws: np.ndarray) -> np.ndarray:
        contexts, queries = self.contexts.members[draws].T, self.queries.members[draws].T
        return (contexts[:, None] * len(queries) + queries).reshape(-1, len(draws))

    def bases(self, folds: Sequence[Fold]) -> np.ndarray:
        def moved(moves: Moves, label: int | None) -> list[int | None]:
            return [None] * len(self) if label is None else moves.folds[:, label].tolist()

        index = {(fold.family_fold, fold.query_fold): i for i, fold in enumerate(folds)}
        bases = np.empty((len(folds), len(self)), dtype=int)
        for i, fold in enumerate(folds):
            labels = zip(moved(self.contexts, fold.family_fold), moved(self.queries, fold.query_fold))
            # A fold whose test cells are all missing was never fitted, and has no basis.
            bases[i] = [index.get(pair, i) for pair in labels]
        return bases


def draw_permutations(layout: Layout, regime: str, permute: str, count: int, seed: int) -> Permutations:
    """Returns `count` seeded draws. `permute` is "axes" or "cells"."""
    if permute == "cells":
        return CellPermutations(layout.valid, permute_cells(layout, count, seed))
    return permute_axes(layout, regime, count, seed)


def permute_cells(layout: Layout, count: int, seed: int) -> np.ndarray:
    """Returns (count, valid cells), where cell i takes cell [d, i]'s target. A transfer test keeps its genres apart."""
    in_transfer = np.nonzero(layout.valid)[1] >= layout.valid.shape[1] - layout.transfer_queries
    order = np.empty((count, len(in_transfer)), dtype=np.int32)
    rng = np.random.default_rng(seed)
    for members in (np.flatnonzero(~in_transfer), np.flatnonzero(in_transfer)):
        order[:, members] = _shuffled(members.astype(np.int32), count, rng)
    return order


def permute_axes(layout: Layout, regime: str, count: int, seed: int) -> AxisPermutations:
    """Returns draws in which cell (c, q) takes the target of (c', q'). A row or column with no cell stays put."""
    transfer = layout.transfer_queries > 0
    contexts = _Axis(layout.family, layout.family_fold, layout.valid.sum(1) > 0)
    queries = _Axis(layout.group, layout.query_fold, layout.valid.sum(0) > 0, last_fold_stays=transfer)
    return AxisPermutations(
        contexts.moves(count, np.random.default_rng([seed, 0]), held_out=regime != "unseen_query"),
        queries.moves(count, np.random.default_rng([seed, 1]), held_out=regime != "unseen_family"),
    )


class _Axis:
    """The contexts or the queries, as folds of blocks of members."""

    def __init__(self, block: np.ndarray, fold: np.ndarray, present: np.ndarray, last_fold_stays: bool = False) -> None:
        self.size, self.last_fold_stays = len(block), last_fold_stays
        self.blocks: list[np.ndarray] = []  # each one's members, fold by fold
        self.folds: list[np.ndarray] = []  # likewise
        self.blocks_in_fold: list[int] = []
        for label in range(fold.max() + 1):
            members = np.flatnonzero(present & (fold == label))
            labels = np.unique(block[members])
            self.blocks += [members[block[members] == one] for one in labels]
            self.folds.append(members)
            self.blocks_in_fold.append(len(labels))

    def moves(self, count: int, rng: np.random.Generator, held_out: bool) -> Moves:
        if held_out:
            folds, partners = self._pair_within_folds(count, rng)
        else:
            # Where a regime sees the whole axis, the null's skill is far from zero, and a block that was cut or
            # repeated would shift it. So a block trades places only with one of its own size.
            folds = np.tile(np.arange(len(self.blocks_in_fold)), (count, 1))
            partners = _shuffle_alike([len(block) for block in self.blocks], count, rng)
        members = self._members(partners, rng)
        if held_out:
            self._use_spares(members, folds)
        return Moves(members, folds)

    def _pair_within_folds(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Pairs folds that hold equally many blocks, then their blocks. Returns each fold's and block's partner."""
        kinds: list[Hashable] = list(self.blocks_in_fold)
        if self.last_fold_stays:
            kinds[-1] = "test-only"
        folds = _shuffle_alike(kinds, count, rng)
        first_block = np.cumsum([0, *self.blocks_in_fold])
        partners = [
            first_block[folds[:, fold], None] + _shuffled(np.arange(blocks), count, rng)
            for fold, blocks in enumerate(self.blocks_in_fold)
        ]
        return folds, np.concatenate(partners, 1)

    def _members(self, partners: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Gives each block its partner's members, in random order. A smaller partner's are used more than once."""
        count = len(partners)
        sizes = np.array([len(block) for block in self.blocks])
        starts = np.cumsum(sizes) - sizes
        queue = np.concatenate([_shuffled(block, count, rng) for block in self.blocks], 1)
        members = np.tile(np.arange(self.size, dtype=np.int32), (count, 1))
        for block, partner in zip(self.blocks, partners.T):
            turns = _shuffled(np.arange(len(block)), count, rng) % sizes[partner, None]
            members[:, block] = np.take_along_axis(queue, starts[partner, None] + turns, 1)
        return members

    def _use_spares(self, members: np.ndarray, partner_folds: np.ndarray) -> None:
        """Replaces repeats by the members that larger blocks of the same fold had left over.

        Repeats make a mean over the fold noisier than the observed one, and so lower the null.
        """
        if len({len(block) for block in self.blocks}) == 1:
            return
        for places, blocks, partners in zip(self.folds, self.blocks_in_fold, partner_folds.T):
            if blocks < 2:
                continue
            for row, partner in zip(members, partners):
                taken, first_places = np.unique(row[places], return_index=True)
                repeats = np.delete(places, first_places)
                spares = np.setdiff1d(self.folds[partner], taken, assume_unique=True)
                row[repeats[: len(spares)]] = spares[: len(repeats)]


def _shuffled(items: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.permuted(np.tile(items, (count, 1)), axis=1)


def _shuffle_alike(kinds: Sequence[Hashable], count: int, rng: np.random.Generator) -> np.ndarray:
    """Returns permutations, (count, items), that exchange only items of one kind."""
    order = np.empty((count, len(kinds)), dtype=int)
    for kind in dict.fromkeys(kinds):
        alike = np.flatnonzero([other == kind for other in kinds])
        order[:, alike] = _shuffled(alike, count, rng)
    return order
