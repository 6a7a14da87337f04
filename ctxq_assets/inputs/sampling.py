"""Draw a genre's queries from its candidates, and deal them into folds."""

from collections.abc import Sequence

import numpy as np

from ctxq_resources.errors import InputError

FOLDS = 4
NEAR_TOKENS, NEAR_SHARE = 5, 0.2  # a length is near another if it is within either
WIDENINGS, WIDEN_BY = 5, 5


def draw(available: int, count: int, seed: int) -> list[int]:
    """Return `count` indices, in order. A larger draw holds a smaller one, whose cells are then reused."""
    return sorted(np.random.default_rng(seed).permutation(available)[:count].tolist())


def wanted_lengths(reference: Sequence[int], count: int) -> list[int]:
    """Return `count` lengths that are spread as the reference's are, longest first.

    They are whole copies of the reference, and evenly spaced quantiles of it for the remainder.
    """
    ordered = sorted(reference)
    copies, remainder = divmod(count, len(ordered))
    quantiles = [ordered[(2 * index + 1) * len(ordered) // (2 * remainder)] for index in range(remainder)]
    return sorted(ordered * copies + quantiles, reverse=True)


def match_lengths(lengths: Sequence[int], reference: Sequence[int], count: int, seed: int) -> list[int]:
    """Return the indices of `count` candidates whose token lengths follow the reference's."""
    order = np.random.default_rng(seed).permutation(len(lengths))
    unused = np.asarray(lengths, dtype=float)[order]
    chosen = []
    for wanted in wanted_lengths(reference, count):
        position = _first_near(unused, wanted)
        chosen.append(int(order[position]))
        unused[position] = np.inf
    return sorted(chosen)


def _first_near(lengths: np.ndarray, wanted: int) -> int:
    for widening in range(WIDENINGS + 1):
        tolerance = max(NEAR_TOKENS, NEAR_SHARE * wanted) + widening * WIDEN_BY
        near = np.flatnonzero(abs(lengths - wanted) <= tolerance)
        if len(near):
            return int(near[0])
    raise InputError(f"no unused query is near {wanted} tokens long, so lengths cannot be matched")


def deal_folds(lengths: Sequence[int], groups: Sequence[str], seed: int) -> list[int]:
    """Return each query's fold. Folds are balanced by length, and a group stays in one."""
    names, group = np.unique(np.asarray(groups), return_inverse=True)
    mean_length = np.bincount(group, lengths) / np.bincount(group)
    decile = np.searchsorted(np.quantile(mean_length, np.linspace(0.1, 0.9, 9)), mean_length)
    shuffled = np.random.default_rng(seed).permutation(len(names))
    by_decile = shuffled[np.argsort(decile[shuffled], kind="stable")]
    fold = np.empty(len(names), dtype=int)
    fold[by_decile] = np.arange(len(names)) % FOLDS
    return fold[group].tolist()
