"""Choose a genre's queries from its candidates, and deal them into folds."""

from collections.abc import Iterable, Sequence
from itertools import cycle, islice

import numpy as np

from ctxq_resources.errors import InputError

FOLDS = 4
FEWEST_TOKENS, MOST_TOKENS = 4, 140
WIDENINGS, WIDEN_BY = 5, 5


def folded(text: str) -> str:
    return " ".join(text.casefold().split())


def passing_filters(texts: Sequence[str], lengths: Sequence[int], others: Iterable[str]) -> list[int]:
    """Indices of the texts that are plain, of moderate length, new, and neither in nor around any other."""
    taken, seen, kept = [folded(other) for other in others], set(), []
    for index, (text, length) in enumerate(zip(texts, lengths)):
        plain = len(text.encode("ascii", "ignore")) >= 0.9 * len(text) and len(text.split()) >= 3
        key = folded(text)
        if plain and FEWEST_TOKENS <= length <= MOST_TOKENS and key not in seen:
            seen.add(key)
            if not any(key in other or other in key for other in taken):
                kept.append(index)
    return kept


def match_lengths(lengths: Sequence[int], reference: Sequence[int], count: int, seed: int) -> list[int]:
    """Indices of `count` candidates whose token lengths follow the reference's."""
    order = np.random.default_rng(seed).permutation(len(lengths))
    free, chosen = np.asarray(lengths, dtype=float)[order], []
    for wanted in sorted(islice(cycle(reference), count), reverse=True):
        for widening in range(WIDENINGS + 1):
            if len(near := np.flatnonzero(abs(free - wanted) <= max(5, 0.2 * wanted) + widening * WIDEN_BY)):
                break
        else:
            raise InputError(f"no unused query is near {wanted} tokens long, so lengths cannot be matched")
        chosen.append(int(order[near[0]]))
        free[near[0]] = np.inf
    return sorted(chosen)


def deal_folds(lengths: Sequence[int], groups: Sequence[str], seed: int) -> list[int]:
    """Balanced by length. A group stays in one fold."""
    names, group = np.unique(np.asarray(groups), return_inverse=True)
    typical = np.bincount(group, lengths) / np.bincount(group)
    decile = np.searchsorted(np.quantile(typical, np.linspace(0.1, 0.9, 9)), typical)
    shuffled = np.random.default_rng(seed).permutation(len(names))
    fold = np.empty(len(names), dtype=int)
    fold[shuffled[np.argsort(decile[shuffled], kind="stable")]] = np.arange(len(names)) % FOLDS
    return fold[group].tolist()
