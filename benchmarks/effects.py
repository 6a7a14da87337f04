"""Simulated grids that vary as real activations do: by family, context and query, and by their pairs.

Every effect has a power-law spectrum in directions of its own, and its size differs from one draw of it to the next.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

SMALL_FAMILIES = (3, 2, 2, 2, 2, 2, 2)


@dataclass(frozen=True)
class Design:
    family_sizes: tuple[int, ...] = SMALL_FAMILIES
    group_sizes: tuple[int, ...] = (1,) * 16

    @cached_property
    def family(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.family_sizes)), self.family_sizes)

    @cached_property
    def group(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.group_sizes)), self.group_sizes)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.family), len(self.group)


@dataclass(frozen=True)
class Effects:
    """The variance of each effect. Queries of one group share nine tenths of `query`."""

    family: float = 0
    context: float = 0
    query: float = 0
    family_by_query: float = 0
    cell: float = 0


def effect(rng: np.random.Generator, rows: int, columns: int, width: int) -> np.ndarray:
    """Returns independent vectors, (rows, columns, width), whose expected squared length is 1."""
    spectrum = np.arange(1, width + 1) ** -0.6
    directions = np.linalg.qr(rng.standard_normal((width, width)))[0]
    sizes = rng.lognormal(-(0.25**2), 0.25, (rows, columns, 1))
    return sizes * (rng.standard_normal((rows, columns, width)) * spectrum / np.linalg.norm(spectrum)) @ directions


def simulate(rng: np.random.Generator, design: Design, effects: Effects, width: int) -> np.ndarray:
    """Returns the sum of the effects. It has one row or one column if they vary along one axis only."""
    (contexts, queries), families, groups = design.shape, len(design.family_sizes), len(design.group_sizes)
    grid = np.zeros((1, 1, width))
    if effects.family:
        grid = grid + effects.family**0.5 * effect(rng, families, 1, width)[design.family]
    if effects.context:
        grid = grid + effects.context**0.5 * effect(rng, contexts, 1, width)
    if effects.query:
        grid = grid + (0.9 * effects.query) ** 0.5 * effect(rng, 1, groups, width)[:, design.group]
        grid = grid + (0.1 * effects.query) ** 0.5 * effect(rng, 1, queries, width)
    if effects.family_by_query:
        pairs = effect(rng, families, groups, width)
        grid = grid + effects.family_by_query**0.5 * pairs[design.family][:, design.group]
    if effects.cell:
        grid = grid + effects.cell**0.5 * effect(rng, contexts, queries, width)
    return grid.astype(np.float32)
