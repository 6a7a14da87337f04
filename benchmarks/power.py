"""The half-width that a small study projects for a larger one, against the half-width that the larger one has.

With no arguments, the studies are seeded simulations, each refitted at every size. With `HOME GENRE`, they are random
parts of that real study and the whole of it, on pooled features.
"""

import sys
from collections.abc import Iterable

import numpy as np

from benchmarks.grid import Grid, synthetic_grid
from ctxq_assets.readout import evaluate
from ctxq_assets.results import Results
from ctxq_assets.stats.power import Projection

SIMULATIONS, PARTS = 30, 10
# From each small design to larger ones, as families of two contexts and queries. The second is the demo's.
GROWTH = {(7, 24): [(14, 24), (7, 96), (21, 72)], (12, 32): [(21, 32), (12, 64), (21, 64)]}
CONTRASTS = {
    "interaction": {"full": ["full"], "stitched": ["ctx", "qry_i"]},
    "mixing": {"mixed": ["qry_mix"], "masked": ["qry_iii"]},
}


def projection(grid: Grid, arms: dict[str, list[str]], rank: int) -> Projection:
    labels = {"families": grid.families, "query_folds": grid.query_folds}
    result = evaluate(grid.targets, grid.features, arms, **labels, rank=rank, permutations=0)
    first, second = arms
    gap, sums = result.gap(first, second), result.resampler.by_pair
    return Projection.of(sums(result.ss_res[second] - result.ss_res[first]), sums(result.ss_tot), gap.high - gap.value)


def part_of(grid: Grid, families: int, queries: int, seed: int) -> Grid:
    """Returns some whole families, and equally many queries from each fold."""
    rng = np.random.default_rng(seed)
    rows = np.flatnonzero(np.isin(grid.families, rng.permutation(np.unique(grid.families))[:families]))
    by_fold = (rng.permutation(np.flatnonzero(grid.query_folds == fold))[: queries // 4] for fold in range(4))
    columns = np.concatenate(list(by_fold))

    def cut(values: np.ndarray) -> np.ndarray:
        values = values[rows] if values.shape[0] > 1 else values
        return values[:, columns] if values.shape[1] > 1 else values

    features = {part: cut(values) for part, values in grid.features.items()}
    return Grid(cut(grid.targets), features, grid.families[rows], grid.query_folds[columns])


def report(pairs: Iterable[tuple[Projection, Projection]]) -> None:
    ratios, actual = [], []
    for small, large in pairs:
        ratios.append(float(small.half_width(large.families, large.groups)) / large.present)
        actual.append(large.present)
    low, median, high = np.percentile(ratios, (25, 50, 75))
    print(
        f"{small.families} families x {small.groups} queries to {large.families} x {large.groups}, "
        f"{len(ratios)} times: projected / actual is {median:.3f} (quartiles {low:.2f} and {high:.2f}), "
        f"and within 25% in {np.mean(np.abs(np.subtract(ratios, 1)) <= 0.25):.0%}; "
        f"the larger studies' own median is so in {np.mean(np.abs(np.median(actual) / actual - 1) <= 0.25):.0%}",
        flush=True,
    )


def simulated() -> None:
    arms = CONTRASTS["interaction"]
    worlds = [synthetic_grid((2,) * 21, 96, 32, seed) for seed in range(SIMULATIONS)]

    def at(size: tuple[int, int]) -> list[Projection]:
        return [projection(part_of(world, *size, seed), arms, rank=8) for seed, world in enumerate(worlds)]

    for size, larger_sizes in GROWTH.items():
        small = at(size)
        for larger in larger_sizes:
            report(zip(small, at(larger)))


def real(home: str, genre: str) -> None:
    results = Results(home)
    layer = int(results.table("skill", round="mixed", genre=genre, headline=True).layer.iloc[0])
    features = {
        part: results.activations(f"mixed/{genre}", part, layer)
        for part in ("ctx", "qry_i", "qry_iii", "qry_mix", "full")
    }
    labels, targets = results.labels(f"mixed/{genre}"), results.activations(f"mixed/{genre}", "target", layer)
    grid = Grid(targets, features, np.array(labels["families"]), np.array(labels["query_folds"]))
    for name, arms in CONTRASTS.items():
        whole = projection(grid, arms, rank=32)
        print(f"{name}, in the whole study: half-width {whole.present:.3f}, {whole.spread}", flush=True)
        for size in ((whole.families, whole.groups // 2), (whole.families * 3 // 4, whole.groups)):
            report((projection(part_of(grid, *size, seed), arms, rank=32), whole) for seed in range(PARTS))


if __name__ == "__main__":
    if sys.argv[1:]:
        real(*sys.argv[1:])
    else:
        simulated()
