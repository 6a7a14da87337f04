"""Seeded simulations: how often noise is called significant, and how often an interval holds the true gap."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import torch

from benchmarks.grid import STUDY_FAMILIES
from ctxq_assets.readout import evaluate
from ctxq_assets.stats import Resampler

NOISE_SETS, DRAWS, INTERVAL_SETS = 1000, 199, 2000
ARMS = {"context": ["ctx"], "stitched": ["ctx", "qry"], "full": ["full"]}
TRUE_GAP = 0.05
SPREADS = {"by family": (0.05, 0), "by query": (0, 0.2), "by both": (0.05, 0.2)}


def noise_p_values(selection: str, width: int, seed: int) -> list[float]:
    """9 x 8 cells at rank 4."""
    torch.set_num_threads(1)
    normal = np.random.default_rng(seed).standard_normal
    features = {"ctx": normal((9, 1, 4)), "qry": normal((1, 8, 4)), "full": normal((9, 8, 4))}
    labels = {"families": np.arange(9) % 3, "query_folds": np.arange(8) % 4}
    result = evaluate(
        normal((9, 8, width)), features, ARMS, **labels, rank=4, selection=selection, permutations=DRAWS, seed=seed
    )
    return list(result.p_value.values())


def covered(spreads: tuple[float, float], seed: int) -> list[bool]:
    """Whether the two-way interval, and the family bootstrap, hold the gap of the population. 50 x 48 cells."""
    rng, family = np.random.default_rng(seed), np.repeat(np.arange(7), STUDY_FAMILIES)
    total = rng.gamma(8, 1 / 8, (50, 48)) * rng.lognormal(0, 0.2, 7)[family, None] * rng.lognormal(0, 0.3, 48)
    gap = (
        TRUE_GAP
        + rng.normal(0, spreads[0], 7)[family, None]
        + rng.normal(0, spreads[1], 48)
        + rng.normal(0, 0.1, (50, 48))
    )
    found = Resampler(family, np.arange(48), seed=seed).estimate(gap * total, total)
    return [found.low <= TRUE_GAP <= found.high, found.registered_low <= TRUE_GAP <= found.registered_high]


def main() -> None:
    for name, spreads in SPREADS.items():
        two_way, one_way = np.mean([covered(spreads, seed) for seed in range(INTERVAL_SETS)], 0)
        print(
            f"gap varies {name}: the two-way interval holds it {two_way:.1%}; the family bootstrap {one_way:.1%}",
            flush=True,
        )
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for width in (4, 32):
            for selection in ("press", "nested"):
                p = np.array(list(pool.map(partial(noise_p_values, selection, width), range(NOISE_SETS), chunksize=20)))
                rates = ", ".join(f"{arm} {rate:.1%}" for arm, rate in zip(ARMS, (p < 0.05).mean(0)))
                print(
                    f"noise of width {width}, {selection}: p < 0.05 for {rates}; median p {np.median(p):.2f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
